// "Opening a link" of docs/wire.md.
import type { PeerId } from '@libp2p/interface'
import type { Answer } from '../gen/gossip_pb.js'
import { fromNanos, now } from './clock.ts'
import type { Context } from './context.ts'
import { hex, randomId } from './wire/bytes.ts'
import type { Channel } from './wire/channel.ts'
import type { Kind } from './wire/frames.ts'
import type { SourceId } from './wire/names.ts'

/** A Link makes a member our neighbour in one topic. */
export class Link {
  readonly id: bigint
  readonly channel: Channel
  readonly upAt = now()
  readonly #context: Context
  readonly #author: string

  /** The peer wants what was published since then. Infinity until its Answer. */
  horizon = Infinity
  /** Its first horizon. It opens the link with every source that has published since. */
  followedSince = Infinity
  roundTrip = 0
  /** Whether we have answered its opening Ask. */
  answered = false
  /** Whether it has said that it leaves. */
  leaving = false
  /** It has announced all that it had at this time. */
  heardAt = -Infinity
  /** When it last sent a batch. */
  dataAt = -Infinity
  lastDirect = 0n
  /** Set once it has answered our leaving Ask: how many of the messages that it named have yet to come. */
  debt?: () => bigint
  #ping?: { id: bigint; at: number }
  /** Where in the stream our last question begins, and when the peer was last seen to read towards it. */
  #question: { offset: number; at: number }
  #bytesReported = 0

  constructor(context: Context, channel: Channel, id: bigint) {
    this.id = id
    this.channel = channel
    this.#context = context
    this.#author = hex(channel.peer.toMultihash().bytes)
    this.#question = { offset: channel.bytesWritten, at: now() }
  }

  get peer(): PeerId {
    return this.channel.peer
  }

  /** Frames about sources wait for this. */
  get isOpen(): boolean {
    return this.horizon < Infinity
  }

  /** Whether the announcements with which a link opens have all come. */
  get isSettled(): boolean {
    return this.heardAt > -Infinity
  }

  publishes(source: SourceId): boolean {
    return source.author === this.#author
  }

  send(kind: Kind, source?: SourceId, body?: Uint8Array): void {
    this.#context.send(this.channel, kind, source, body)
  }

  onAnswer({ age, clock }: Answer): void {
    if (!this.isOpen) {
      this.roundTrip = Math.min(now() - this.upAt, this.#context.timeout)
    }
    // The clocks narrow the transit down if they agree with the round trip.
    const transit = Date.now() - fromNanos(clock)
    this.horizon = now() - fromNanos(age) - (transit >= 0 && transit <= this.roundTrip ? transit : this.roundTrip)
    this.followedSince = Math.min(this.followedSince, this.horizon)
  }

  /**
   * Every release answers a stray Accept with a Disconnect, behind all else that it has to say in the topic. That shows
   * how fresh our knowledge is, as the arrival of a frame cannot: it may have lain in a socket while we slept.
   */
  ping(): void {
    if (!this.#ping && this.isOpen && this.answered) {
      this.#ping = { id: randomId(), at: now() }
      this.#question = { offset: this.channel.bytesWritten, at: now() }
      this.send({ case: 'accept', value: { link: this.#ping.id } })
    }
  }

  /** Takes the link of a Disconnect, and reports whether that answers the ping. */
  onPong(id: bigint): boolean {
    if (this.#ping?.id !== id) {
      return false
    }
    this.heardAt = this.#ping.at
    this.#ping = undefined
    return true
  }

  /** Returns how long the peer has owed an Answer or a pong, and sent no batch either. Reading what precedes the question is no silence. */
  measureSilence(): number {
    const { bytesReported } = this.channel
    if (bytesReported > this.#bytesReported && this.#bytesReported <= this.#question.offset) {
      this.#question.at = now()
    }
    this.#bytesReported = bytesReported
    const owes = (!this.isSettled || this.#ping !== undefined) && !this.channel.isReceiving
    return owes ? now() - Math.max(this.#question.at, this.dataAt) : 0
  }
}
