// "The stream" of docs/wire.md: Hello, Progress and the closing handshake.
import type { PeerId, Stream } from '@libp2p/interface'
import type { Uint8ArrayList } from 'uint8arraylist'
import type { Hello } from '../../gen/gossip_pb.js'
import { toNanos } from '../clock.ts'
import { asError } from '../errors.ts'
import { encodeFrame, Feature, FrameReader, Violation, type FrameInit, type NamedFrame } from './frames.ts'

/** Batches wait for a write buffer below this, so that other frames are not long behind them. */
const roomBytes = 256 << 10
/** Reading pauses while this much waits to be verified. */
const maxUnhandledBytes = 2 << 20
/** A paused stream must hold the muxer's whole window, which in yamux grows to 16 MiB. */
const maxBufferedBytes = 32 << 20
const linger = 3000
const features = Feature.accounting | Feature.roles | Feature.keeping

/** The peer owed an answer, and moved no bytes for the timeout. */
export class StalledError extends Error {
  override readonly name = 'StalledError'
}

/** What we say in every Hello. */
export interface Greeting {
  readonly instance: bigint
  counter: bigint
  readonly timeout: number
  readonly maxMessageSize: number
}

export interface ChannelHandler {
  /** The peer's Hello has come. On an inbound stream, answer it with sendHello or fail. */
  onHello(channel: Channel, hello: Hello): Promise<void> | void
  /** The next frame waits until this one is dealt with. Goodbye comes here too. */
  onFrame(channel: Channel, frame: NamedFrame): Promise<void>
  /** The channel has room again. */
  onRoom(channel: Channel): void
  /** Called once. There is no error after the closing handshake. */
  onEnd(channel: Channel, error?: Error): void
}

/** How far one direction of a stream has come. Each only moves on, in this order. */
type Phase = 'start' | 'hello' | 'goodbye' | 'ack'

/** A Channel is one stream with one peer. */
export class Channel {
  readonly peer: PeerId
  readonly #stream: Stream
  readonly #greeting: Greeting
  readonly #handler: ChannelHandler
  readonly #reader: FrameReader
  readonly #opened = Promise.withResolvers<undefined>()
  readonly #ended = Promise.withResolvers<Error | undefined>()

  #hello?: Hello
  #sent: Phase = 'start'
  #read: Phase = 'start'
  #over = false
  #wantsRoom = false

  #handling = Promise.resolve() // settles after the last frame that has been read
  #unhandledBytes = 0
  #bytesRead = 0
  #bytesWritten = 0
  #bytesToReport = 0 // the peer owes Progress until it has reported this many
  #bytesReported = 0
  #watchdog?: ReturnType<typeof setTimeout>

  constructor(stream: Stream, peer: PeerId, greeting: Greeting, handler: ChannelHandler) {
    stream.maxReadBufferLength = maxBufferedBytes
    stream.maxWriteBufferLength = maxBufferedBytes + greeting.maxMessageSize
    this.peer = peer
    this.#stream = stream
    this.#greeting = greeting
    this.#handler = handler
    this.#reader = new FrameReader(greeting.maxMessageSize)
    stream.addEventListener('idle', this.#onIdle)
    this.#watch()
    void this.#readAll()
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

  /** Whether a frame is on its way in. */
  get isReceiving(): boolean {
    return this.#reader.midFrame
  }

  speaks(feature: keyof typeof Feature): boolean {
    return ((this.#hello?.features ?? 0n) & Feature[feature]) !== 0n
  }

  /** Reports whether a batch may be sent now. If not, onRoom follows. */
  hasRoom(): boolean {
    const full = this.#stream.writeBufferLength >= roomBytes
    this.#wantsRoom ||= full
    return !full
  }

  sendHello(): void {
    const { instance, timeout, maxMessageSize } = this.#greeting
    const counter = ++this.#greeting.counter
    this.#sent = 'hello'
    this.#write({
      kind: { case: 'hello', value: { instance, counter, features, maxMessageSize: BigInt(maxMessageSize), timeout: toNanos(timeout) } },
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

  /** Resets the stream, which drops its queue. After the peer's Ack, any end is a success. */
  fail(cause: unknown): void {
    if (this.#over) {
      return
    }
    this.#over = true
    clearTimeout(this.#watchdog)
    const error = asError(cause)
    this.#stream.removeEventListener('idle', this.#onIdle)
    this.#stream.abort(error) // does nothing if both sides have half-closed
    const failure = this.#read === 'ack' ? undefined : error
    this.#handler.onEnd(this, failure)
    this.#opened.resolve(undefined)
    this.#ended.resolve(failure)
  }

  // The stream is in the middle of a write when it says so, and would leave another unsent.
  readonly #onIdle = (): void => {
    if (this.#wantsRoom) {
      this.#wantsRoom = false
      queueMicrotask(() => {
        this.#handler.onRoom(this)
      })
    }
  }

  async #readAll(): Promise<void> {
    let cause: unknown = new Error('the stream ended before the closing handshake')
    try {
      for await (const chunk of this.#stream) {
        this.#onChunk(chunk)
      }
    } catch (error) {
      cause = error
    }
    await this.#handling
    this.fail(cause)
  }

  #onChunk(chunk: Uint8Array | Uint8ArrayList): void {
    this.#bytesRead += chunk.byteLength
    let mustReport = false
    for (const frame of this.#reader.read(chunk)) {
      mustReport ||= frame.kind.case !== 'progress'
      this.#unhandledBytes += frame.size
      this.#handling = this.#handling.then(() => this.#handle(frame))
    }
    if (mustReport || this.#reader.midFrame) {
      this.#handling = this.#handling.then(this.#report)
    }
    if (this.#unhandledBytes > maxUnhandledBytes && this.#stream.readStatus === 'readable') {
      this.#stream.pause()
    }
    this.#noteProgress()
  }

  readonly #report = (): void => {
    if (this.#read !== 'start' && this.#sent !== 'ack') {
      this.#write({ kind: { case: 'progress', value: { bytes: BigInt(this.#bytesRead) } } })
    }
  }

  async #handle(frame: NamedFrame): Promise<void> {
    try {
      if (!this.#over) {
        await this.#take(frame)
      }
      const before = this.#unhandledBytes
      this.#unhandledBytes -= frame.size
      if (before > maxUnhandledBytes && this.#unhandledBytes <= maxUnhandledBytes && this.#stream.readStatus === 'paused') {
        this.#stream.resume()
      }
      this.#noteProgress()
    } catch (error) {
      this.fail(error)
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
      this.#stream.close().catch(this.fail.bind(this)) // only the writing half
    } else if (kind.case === undefined && this.#read !== 'start') {
      return // It is of a later release.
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
    this.#watch()
    try {
      this.#stream.send(bytes)
    } catch {
      // The stream is closed or reset, which the reader is about to see.
    }
  }

  #noteProgress(): void {
    clearTimeout(this.#watchdog)
    this.#watchdog = undefined
    this.#watch()
  }

  /** Arms the watchdog if the peer owes us anything. */
  #watch(): void {
    const idle = this.isOpen && this.#bytesReported >= this.#bytesToReport
    if (!idle && !this.#over) {
      const { timeout } = this.#greeting
      this.#watchdog ??= setTimeout(
        () => {
          this.fail(new StalledError(`the peer has moved no bytes for ${timeout} ms`))
        },
        this.#read === 'ack' ? linger : timeout,
      )
    }
  }
}
