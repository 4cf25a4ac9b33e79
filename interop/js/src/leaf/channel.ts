// "The stream" of docs/wire.md: Hello, Progress and the closing handshake.
import type { PeerId, Stream } from '@libp2p/interface'
import { encodeFrame, FrameReader, maxMessageSize, Violation, type FrameInit, type NamedFrame } from './frames.ts'
import type { Hello } from './gen/gossip_pb.js'
import { nanoseconds, randomId } from './units.ts'

const maxQueuedBytes = 32 << 20
const lingerMs = 3000

const instance = randomId()
let counter = 0n

export interface ChannelHandler {
  /** The peer's Hello has come. On an inbound stream, answer it with sendHello or fail. */
  onHello(channel: Channel, hello: Hello): Promise<void> | void
  /** The next frame is not read until this one is dealt with. Goodbye comes here too. */
  onFrame(channel: Channel, frame: NamedFrame): Promise<void>
  /** Called once. There is no error after the closing handshake. */
  onEnd(channel: Channel, error?: Error): void
}

/** How far one direction of a stream has come. Each only moves on, in this order. */
type Phase = 'start' | 'hello' | 'goodbye' | 'ack'

/** A Channel is one stream with one peer. */
export class Channel {
  readonly peer: PeerId
  readonly #stream: Stream
  readonly #timeoutMs: number
  readonly #handler: ChannelHandler
  readonly #opened = Promise.withResolvers<undefined>()
  readonly #ended = Promise.withResolvers<Error | undefined>()

  #hello?: Hello
  #sent: Phase = 'start'
  #read: Phase = 'start'
  #over = false

  #bytesRead = 0
  #bytesWritten = 0
  #bytesToReport = 0 // the peer owes Progress until it has reported this many
  #bytesReported = 0
  #watchdog?: NodeJS.Timeout

  constructor(stream: Stream, peer: PeerId, timeoutMs: number, handler: ChannelHandler) {
    stream.maxWriteBufferLength = maxQueuedBytes
    this.peer = peer
    this.#stream = stream
    this.#timeoutMs = timeoutMs
    this.#handler = handler
    this.#watch()
    this.#readAll().then(
      () => {
        this.fail(new Error('the stream ended before the closing handshake'))
      },
      (error: unknown) => {
        this.fail(error)
      },
    )
  }

  /** The peer's Hello, once it has come. */
  get hello(): Hello | undefined {
    return this.#hello
  }

  /** Resolves once both Hellos have passed, or the stream has ended. */
  get opened(): Promise<undefined> {
    return this.#opened.promise
  }

  /** Resolves with the cause of a failure, or with nothing after the closing handshake. */
  get ended(): Promise<Error | undefined> {
    return this.#ended.promise
  }

  get isOpen(): boolean {
    return !this.#over && this.#sent === 'hello' && this.#read === 'hello'
  }

  get isOver(): boolean {
    return this.#over
  }

  get peerSaidGoodbye(): boolean {
    return this.#read === 'goodbye' || this.#read === 'ack'
  }

  sendHello(): void {
    const timeout = nanoseconds(this.#timeoutMs)
    this.#sent = 'hello'
    this.#write({
      kind: { case: 'hello', value: { instance, counter: ++counter, maxMessageSize: BigInt(maxMessageSize), timeout } },
    })
  }

  /** Sends a frame, unless it is too late for this stream. */
  send(frame: FrameInit): void {
    if (this.isOpen) {
      this.#write(frame)
    }
  }

  /** Starts the closing handshake, behind whatever is queued. */
  sayGoodbye(): void {
    if (this.#sent === 'hello' && this.#read !== 'start') {
      this.#sent = 'goodbye'
      this.#write({ kind: { case: 'goodbye', value: {} } })
    }
  }

  /** Stops reading for good, so that the peer's queue fills. */
  stall(): void {
    this.#stream.pause()
  }

  /** Resets the stream, which drops its queue. After the peer's Ack, any end is a success. */
  fail(cause: unknown): void {
    if (this.#over) {
      return
    }
    this.#over = true
    clearTimeout(this.#watchdog)
    const error = cause instanceof Error ? cause : new Error(String(cause))
    this.#stream.abort(error) // does nothing if both sides have half-closed
    const failure = this.#read === 'ack' ? undefined : error
    this.#handler.onEnd(this, failure)
    this.#opened.resolve(undefined)
    this.#ended.resolve(failure)
  }

  async #readAll(): Promise<void> {
    const reader = new FrameReader()
    for await (const chunk of this.#stream) {
      this.#bytesRead += chunk.byteLength
      let mustReport = false
      for (const frame of reader.read(chunk)) {
        if (this.#over) {
          return
        }
        mustReport ||= frame.kind.case !== 'progress'
        await this.#take(frame)
      }
      if ((mustReport || reader.midFrame) && this.#read !== 'start' && this.#sent !== 'ack') {
        this.#write({ kind: { case: 'progress', value: { bytes: BigInt(this.#bytesRead) } } })
      }
      clearTimeout(this.#watchdog)
      this.#watchdog = undefined
      this.#watch()
    }
  }

  async #take(frame: NamedFrame): Promise<void> {
    const { kind } = frame
    if (this.#read === 'start' && kind.case === 'hello') {
      this.#read = 'hello'
      this.#hello = kind.value
      await this.#handler.onHello(this, kind.value)
      this.#opened.resolve(undefined)
    } else if (kind.case === 'progress' && (this.#read === 'hello' || this.#read === 'goodbye')) {
      if (kind.value.bytes > this.#bytesWritten) {
        throw new Violation(`the peer reports ${kind.value.bytes} of ${this.#bytesWritten} bytes`)
      }
      this.#bytesReported = Number(kind.value.bytes)
    } else if (this.#read === 'hello' && kind.case === 'goodbye') {
      this.#read = 'goodbye'
      await this.#handler.onFrame(this, frame)
      this.sayGoodbye()
      this.#sent = 'ack'
      this.#write({ kind: { case: 'ack', value: {} } })
    } else if (this.#read === 'goodbye' && kind.case === 'ack') {
      this.#read = 'ack'
      await this.#stream.close({ signal: AbortSignal.timeout(lingerMs) }) // only the writing half
    } else if (this.#read === 'hello' && kind.case !== 'hello' && kind.case !== 'ack') {
      await this.#handler.onFrame(this, frame)
    } else {
      throw new Violation(`a frame of kind ${kind.case ?? 'unknown'} follows the ${this.#read}`)
    }
  }

  #write(frame: FrameInit): void {
    if (this.#over) {
      return
    }
    const bytes = encodeFrame(frame)
    this.#bytesWritten += bytes.length
    if (frame.kind?.case !== 'progress') {
      this.#bytesToReport = this.#bytesWritten
    }
    try {
      this.#stream.send(bytes)
    } catch {
      return // the stream is closed or reset, which the reader is about to see
    }
    this.#watch()
  }

  /** Arms the watchdog if the peer owes us anything. */
  #watch(): void {
    const idle = this.isOpen && this.#bytesReported >= this.#bytesToReport
    if (!idle && !this.#over) {
      this.#watchdog ??= setTimeout(
        () => {
          this.fail(new Error(`the peer has stalled for ${this.#timeoutMs} ms`))
        },
        this.#read === 'ack' ? lingerMs : this.#timeoutMs,
      )
    }
  }
}
