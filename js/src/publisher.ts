// From calls of publish to signed batches: in the order of the calls, and no faster than members confirm.
import type { PrivateKey } from '@libp2p/interface'
import { toNanos } from './clock.ts'
import { asError } from './errors.ts'
import type { Outbox } from './outbox.ts'
import { entryOf, maxBatchCount, messageCost, sign, type Batch } from './wire/batch.ts'
import { maxBatchBytes } from './wire/frames.ts'

/** How much may be unconfirmed before publish waits. */
const windowBytes = 4 << 20

interface Call {
  readonly order: number
  readonly payload: Uint8Array
  readonly end: (error?: Error) => void
}

export class Publisher {
  /** The last seq that has been given to a message. */
  assigned = 0n
  /** How many calls there have been. */
  calls = 0
  /** Set if the key would not sign. The seqs that were assigned cannot be skipped, so nothing more is published. */
  failure?: Error

  readonly #key: PrivateKey
  readonly #topic: Uint8Array
  readonly #outbox: Outbox
  readonly #onChange: (signed?: Batch) => void
  readonly #line = new Set<Call>()
  readonly #drafts: Uint8Array[] = []
  #draftBytes = 0
  #signing = false

  constructor(key: PrivateKey, topic: Uint8Array, outbox: Outbox, onChange: (signed?: Batch) => void) {
    this.#key = key
    this.#topic = topic
    this.#outbox = outbox
    this.#onChange = onChange
  }

  /** How many calls wait for room. */
  get waiting(): number {
    return this.#line.size
  }

  /** Whether each of the first so many calls has got its seq, or failed. */
  hasAdmitted(calls: number): boolean {
    const [first] = this.#line
    return !first || first.order > calls
  }

  /** Resolves once the payload has a seq. If it rejects, the payload is not published. */
  async publish(payload: Uint8Array, signal?: AbortSignal): Promise<void> {
    signal?.throwIfAborted()
    await new Promise<void>((resolve, reject) => {
      const onAbort = (): void => {
        call.end(asError(signal?.reason))
        this.#onChange()
      }
      const end = (error?: Error): void => {
        this.#line.delete(call)
        signal?.removeEventListener('abort', onAbort)
        if (error) {
          reject(error)
        } else {
          resolve()
        }
      }
      const call = { order: ++this.calls, payload, end }
      this.#line.add(call)
      signal?.addEventListener('abort', onAbort)
      this.admit()
    })
  }

  /** Lets in the calls that there is room for. */
  admit(): void {
    for (const call of this.#line) {
      if (!this.failure && this.#outbox.unsettledBytes + this.#draftBytes >= windowBytes) {
        break
      }
      call.end(this.failure)
      if (!this.failure) {
        this.#drafts.push(call.payload)
        this.#draftBytes += messageCost + call.payload.length
        this.assigned++
      }
    }
    if (!this.#signing && this.#drafts.length > 0) {
      this.#signing = true
      void this.#signDrafts()
    }
  }

  /** Fails the calls that wait, and signs nothing more. */
  close(error: Error): void {
    this.failure ??= error
    this.admit()
  }

  async #signDrafts(): Promise<void> {
    const outbox = this.#outbox
    try {
      await Promise.resolve() // Calls that are made together share a signature.
      while (this.#drafts.length > 0 && !this.failure) {
        const payloads = this.#nextRun()
        const fields = { first: outbox.published + 1n, time: toNanos(Date.now()), direct: false }
        const batch = await sign(this.#key, this.#topic, outbox.source, fields, payloads.map(entryOf))
        this.#draftBytes -= payloads.reduce((sum, payload) => sum + messageCost + payload.length, 0)
        outbox.add(batch)
        this.#onChange(batch)
      }
      this.#signing = this.failure !== undefined
    } catch (error) {
      this.close(asError(error))
      this.#onChange()
    }
  }

  /** Takes as many drafts as fit one batch. */
  #nextRun(): Uint8Array[] {
    let bytes = 0
    const end = this.#drafts.findIndex((payload, i) => ((bytes += payload.length) > maxBatchBytes && i > 0) || i === maxBatchCount)
    return this.#drafts.splice(0, end < 0 ? this.#drafts.length : end)
  }
}
