import type { Stream } from '@libp2p/interface'
import { Uint8ArrayList } from 'uint8arraylist'

/** yamux makes one frame of all that it is given, and the peer can report none of that before it has the whole. */
const sliceBytes = 16 << 10

/** A Writer queues bytes, and hands them to a stream in slices, so that a slow path shows progress. */
export class Writer {
  readonly #stream: Stream
  readonly #onEmpty: () => void
  readonly #queue = new Uint8ArrayList()

  constructor(stream: Stream, onEmpty: () => void) {
    this.#stream = stream
    this.#onEmpty = onEmpty
    stream.addEventListener('idle', this.#onIdle)
  }

  get queuedBytes(): number {
    return this.#queue.length + this.#stream.writeBufferLength
  }

  write(bytes: Uint8Array): void {
    this.#queue.append(bytes)
    this.#pass()
  }

  /** Ends the writing half, behind what is queued. */
  async close(): Promise<void> {
    if (this.#queue.length > 0) {
      this.#send(this.#queue.length)
    }
    await this.#stream.close()
  }

  /** Drops what is queued. */
  discard(): void {
    this.#stream.removeEventListener('idle', this.#onIdle)
    this.#queue.consume(this.#queue.length)
  }

  // The stream is in the middle of a write when it says so, and would leave another unsent.
  readonly #onIdle = (): void => {
    queueMicrotask(() => {
      this.#pass()
      if (this.queuedBytes === 0) {
        this.#onEmpty()
      }
    })
  }

  #pass(): void {
    while (this.#queue.length > 0 && this.#stream.writeBufferLength === 0) {
      this.#send(Math.min(sliceBytes, this.#queue.length))
    }
  }

  #send(length: number): void {
    const slice = this.#queue.sublist(0, length)
    this.#queue.consume(length)
    try {
      this.#stream.send(slice)
    } catch {
      this.discard() // The stream is closed or reset, which its reader is about to see.
    }
  }
}
