// "The stream" of docs/wire.md: Hello, Progress and the closing handshake.
import type { PeerId, Stream } from '@libp2p/interface'
import type { Uint8ArrayList } from 'uint8arraylist'
import type { Hello } from '../../gen/gossip_pb.js'
import { toNanos } from '../clock.ts'
import { asError } from '../errors.ts'
import { encodeFrame, Feature, FrameReader, Violation, type FrameInit, type NamedFrame } from './frames.ts'
import { Writer } from './writer.ts'

/** Batches wait for a write buffer below this, so that other frames are not long behind them. */
const roomBytes = 256 << 10
/** Reading pauses while this much waits to be verified. */
const maxUnhandledBytes = 2 << 20
/** What holding a chunk is taken to cost, beyond its bytes. */
const chunkCost = 256
/** A long chunk takes long to verify, so it is reported in parts of this size. */
const reportBytes = 16 << 10
/** A paused stream must hold the muxer's whole window, which in yamux grows to 16 MiB. */
const maxBufferedBytes = 32 << 20
const linger = 3000
const features = Feature.accounting | Feature.roles | Feature.keeping | Feature.leaf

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
  readonly #writer: Writer
  readonly #opened = Promise.withResolvers<undefined>()
  readonly #ended = Promise.withResolvers<Error | undefined>()

  #hello?: Hello
  #sent: Phase = 'start'
  #read: Phase = 'start'
  #over = false
  #wantsRoom = false

  #handling = Promise.resolve() // settles after the last chunk that has come
  #unhandledBytes = 0
  #bytesRead = 0
  #bytesWritten = 0
  #bytesToReport = 0 // the peer owes Progress until it has reported this many
  #bytesReported = 0
  #watchdog?: ReturnType<typeof setTimeout>

  constructor(stream: Stream, peer: PeerId, greeting: Greeting, handler: ChannelHandler) {
    stream.maxReadBufferLength = maxBufferedBytes
    this.peer = peer
    this.#stream = stream
    this.#greeting = greeting
    this.#handler = handler
    this.#reader = new FrameReader(greeting.maxMessageSize)
    this.#writer = new Writer(stream, this.#onEmpty)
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
    return this.#reader.heldBytes > 0
  }

  get bytesWritten(): number {
    return this.#bytesWritten
  }

  /** How many of those the peer has read. */
  get bytesReported(): number {
    return this.#bytesReported
  }

  speaks(feature: keyof typeof Feature): boolean {
    return ((this.#hello?.features ?? 0n) & Feature[feature]) !== 0n
  }

  /** Reports whether a batch may be sent now. If not, onRoom follows. */
  hasRoom(): boolean {
    const full = this.#writer.queuedBytes >= roomBytes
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
    this.#writer.discard()
    this.#stream.abort(error) // does nothing if both sides have half-closed
    const failure = this.#read === 'ack' ? undefined : error
    this.#handler.onEnd(this, failure)
    this.#opened.resolve(undefined)
    this.#ended.resolve(failure)
  }

  readonly #onEmpty = (): void => {
    if (this.#wantsRoom) {
      this.#wantsRoom = false
      this.#handler.onRoom(this)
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

  /** A chunk waits as it is: decoded, tiny frames would take hundreds of times its size. */
  #onChunk(chunk: Uint8Array | Uint8ArrayList): void {
    const cost = chunkCost + chunk.byteLength
    this.#unhandledBytes += cost
    if (this.#unhandledBytes > maxUnhandledBytes && this.#stream.readStatus === 'readable') {
      this.#stream.pause()
    }
    this.#handling = this.#handling
      .then(async () => {
        await this.#handle(chunk)
        const wasFull = this.#unhandledBytes > maxUnhandledBytes
        this.#unhandledBytes -= cost
        if (wasFull && this.#unhandledBytes <= maxUnhandledBytes && this.#stream.readStatus === 'paused') {
          this.#stream.resume()
        }
      })
      .catch(this.fail.bind(this))
    this.#noteProgress()
  }

  async #handle(chunk: Uint8Array | Uint8ArrayList): Promise<void> {
    this.#bytesRead += chunk.byteLength
    let unreported = 0
    for (const frame of this.#reader.read(chunk)) {
      if (this.#over) {
        return
      }
      await this.#take(frame)
      unreported += frame.kind.case === 'progress' ? 0 : frame.size
      if (unreported >= reportBytes && this.isReceiving) {
        this.#report(this.#bytesRead - this.#reader.heldBytes)
        unreported = 0
      }
      this.#noteProgress()
    }
    if (unreported > 0 || this.isReceiving) {
      this.#report(this.#bytesRead)
    }
    this.#noteProgress()
  }

  #report(bytes: number): void {
    if (this.#read !== 'start' && this.#sent !== 'ack') {
      this.#write({ kind: { case: 'progress', value: { bytes: BigInt(bytes) } } })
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
      this.#writer.close().catch(this.fail.bind(this))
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
    this.#writer.write(bytes)
    if (this.#writer.queuedBytes > maxBufferedBytes + this.#greeting.maxMessageSize) {
      // Our caller is in the middle of its work with the links.
      queueMicrotask(() => {
        this.fail(new StalledError('the peer asks for more than it reads'))
      })
    }
  }

  #noteProgress(): void {
    clearTimeout(this.#watchdog)
    this.#watchdog = undefined
    this.#watch()
  }

  /** Arms the watchdog if the peer owes us anything: a report, a handshake, or the rest of a frame. */
  #watch(): void {
    const idle = this.isOpen && !this.isReceiving && this.#bytesReported >= this.#bytesToReport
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
