// A member of one topic that has one neighbour at a time and relays nothing:
// the "Membership", "Opening a link" and "Leaving" of docs/wire.md.
import { EventEmitter, once } from 'node:events'
import type { Ed25519PrivateKey, Libp2p, PeerId } from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'
import { verify, type Batch } from './batch.ts'
import type { Channel } from './channel.ts'
import { Channels } from './channels.ts'
import { sameBytes, type FrameInit, type NamedFrame } from './frames.ts'
import { Disconnect_Reason as Reason, Request_Kind, type Answer, type Disconnect, type Hello, type Name } from './gen/gossip_pb.js'
import { Inbox } from './inbox.ts'
import { intoBatches, Outbox } from './outbox.ts'
import type { DownReason, Link, Report } from './types.ts'
import { now, randomId, unixTime } from './units.ts'

const maxDeferred = 64

export interface LeafOptions {
  /** The key of the host. */
  key: Ed25519PrivateKey
  topic: string
  /** How long any wait may go without progress. */
  timeoutMs: number
  report: Report
}

/** Our open Request. It outlives a graceful end of its stream. */
interface Request {
  id: bigint
  peer: PeerId
  instance?: bigint
}

export class Leaf {
  readonly #topic: Uint8Array
  readonly #timeoutMs: number
  readonly #report: Report
  readonly #channels: Channels
  readonly #inbox: Inbox
  readonly #outbox: Outbox
  readonly #progress = new EventEmitter()
  readonly #joinedAt = now()

  #link?: Link
  #request?: Request
  #deferred = 0
  #left = false

  constructor(host: Libp2p, { key, topic, timeoutMs, report }: LeafOptions) {
    this.#topic = Buffer.from(topic)
    if (this.#topic.length < 1 || this.#topic.length > 255) {
      throw new RangeError(`a topic has 1 to 255 bytes, not ${this.#topic.length}`)
    }
    this.#timeoutMs = timeoutMs
    this.#report = report
    this.#inbox = new Inbox(report)
    this.#outbox = new Outbox(key, this.#topic)
    this.#channels = new Channels(host, timeoutMs, {
      onHello: this.#onHello.bind(this),
      onFrame: this.#onFrame.bind(this),
      onEnd: this.#onEnd.bind(this),
    })
  }

  /** Lets members ask us for a link. */
  async listen(): Promise<void> {
    await this.#channels.listen()
  }

  /** Asks a member for a link unless we have one, and throws if none comes of it. */
  async join(member: Multiaddr): Promise<void> {
    const channel = await this.#channels.open(member)
    if (!this.#link) {
      this.#request = { id: randomId(), peer: channel.peer, instance: channel.hello?.instance }
      // JOIN would send other members to us, only to be refused.
      this.#send(channel, { case: 'request', value: { link: this.#request.id, kind: Request_Kind.URGENT } })
      await this.#until(() => !this.#request)
      this.#request = undefined
    }
    this.#release(channel)
    if (!this.#link) {
      throw new Error(`${member.toString()} gave us no link`)
    }
  }

  /** Resolves once the messages are signed and held. Await one call before the next. */
  async publish(payloads: Uint8Array[]): Promise<void> {
    for (const entries of intoBatches(payloads)) {
      if (!(await this.#until(() => this.#outbox.hasRoom))) {
        throw new Error('no neighbour confirms what we publish')
      }
      await this.#outbox.add(entries)
      if (this.#link?.answered) {
        this.#outbox.announce(this.#link)
      }
    }
  }

  /** Leaves the topic and ends every stream. Returns how many of our messages nobody confirmed. */
  async leave(): Promise<number> {
    await this.#until(() => this.#outbox.waiting === 0n && this.#link?.answered !== false)
    const link = this.#link
    if (link) {
      this.#send(link.channel, { case: 'ask', value: { leaving: true } })
      await this.#until(() => this.#link !== link || link.caughtUp?.() === true)
    }
    // We hold nothing to hand on, so there is no need to wait for the neighbour's watermarks.
    this.#left = true
    if (this.#link) {
      this.#send(this.#link.channel, { case: 'disconnect', value: { link: this.#link.id, reason: Reason.LEFT } })
      this.#linkDown('left')
    }
    await this.#channels.close()
    return this.#outbox.undelivered
  }

  /** Stops reading from the neighbour. */
  stall(): void {
    this.#link?.channel.stall()
  }

  /** Resets the stream with the neighbour. */
  abort(): void {
    this.#link?.channel.fail(new Error('aborted'))
  }

  #onHello(channel: Channel, hello: Hello): void {
    if (this.#request?.peer.equals(channel.peer) && this.#request.instance !== hello.instance) {
      this.#closeRequest()
    }
    // The opener speaks first, but may not keep a stream that it has no use for.
    setTimeout(() => {
      this.#release(channel)
    }, this.#timeoutMs).unref()
  }

  #onEnd(channel: Channel, error?: Error): void {
    if (this.#link?.channel === channel) {
      this.#linkDown('failed')
    }
    if (error && this.#request?.peer.equals(channel.peer)) {
      this.#closeRequest()
    }
    this.#report({ event: 'ended', peer: channel.peer.toString(), error: error?.message })
  }

  async #onFrame(channel: Channel, frame: NamedFrame): Promise<void> {
    const { kind, name } = frame
    const isOurs = sameBytes(name.topic, this.#topic)
    const batch = isOurs && (kind.case === 'data' || kind.case === 'scout') ? await verify(frame) : undefined
    const link = this.#link?.channel === channel ? this.#link : undefined
    switch (kind.case) {
      case 'goodbye':
        if (link) {
          this.#linkDown('left')
        }
        return
      case 'request':
        this.#onRequest(channel, name, kind.value.link)
        break
      case 'accept':
        this.#onAccept(channel, name, kind.value.link)
        break
      case 'disconnect':
        this.#onDisconnect(channel, name, kind.value)
        break
      default:
        if (link && isOurs) {
          this.#onLinkFrame(link, frame, batch)
        }
        return
    }
    this.#release(channel)
  }

  #onRequest(channel: Channel, name: Name, id: bigint): void {
    const isOurs = sameBytes(name.topic, this.#topic) && !this.#left
    if (!channel.isOpen) {
      this.#answerOnNextStream(channel, name, id)
      return
    }
    if (isOurs && this.#request?.peer.equals(channel.peer)) {
      if (this.#channels.isLowerThan(channel.peer)) {
        return
      }
      this.#closeRequest()
    }
    if (isOurs && this.#link?.channel === channel) {
      if (this.#link.id === id) {
        return
      }
      this.#linkDown('failed')
    }
    if (isOurs && !this.#link && !this.#request) {
      this.#send(channel, { case: 'accept', value: { link: id } })
      this.#linkUp(channel, id)
    } else {
      channel.send({ name, kind: { case: 'disconnect', value: { link: id, reason: isOurs ? Reason.REFUSED : Reason.LEFT } } })
    }
  }

  /** The Request crossed our Goodbye. If it goes unanswered after all, its sender times out. */
  #answerOnNextStream(old: Channel, name: Name, id: bigint): void {
    if (this.#deferred >= maxDeferred) {
      return
    }
    this.#deferred++
    void old.ended.then(async (failure) => {
      const channel = failure || this.#left ? undefined : await this.#channels.open(old.peer).catch(() => undefined)
      this.#deferred--
      if (channel && channel.hello?.instance === old.hello?.instance) {
        this.#onRequest(channel, name, id)
        this.#release(channel)
      }
    })
  }

  #onAccept(channel: Channel, name: Name, id: bigint): void {
    if (this.#isRequested(channel, name, id)) {
      this.#linkUp(channel, id)
      this.#closeRequest()
    } else if (!this.#isLinked(channel, name, id)) {
      channel.send({ name, kind: { case: 'disconnect', value: { link: id, reason: Reason.REFUSED } } })
    }
  }

  #onDisconnect(channel: Channel, name: Name, { link: id, reason }: Disconnect): void {
    if (this.#isRequested(channel, name, id)) {
      this.#closeRequest()
    } else if (this.#isLinked(channel, name, id)) {
      this.#linkDown(reason === Reason.LEFT ? 'left' : 'evicted')
    }
  }

  #onLinkFrame(link: Link, { kind, name }: NamedFrame, batch?: Batch): void {
    const own = this.#outbox.name
    const isOwn = sameBytes(name.publisher, own.publisher) && name.epoch === own.epoch
    if (kind.case === 'ask') {
      this.#onAsk(link, kind.value.leaving)
    } else if (kind.case === 'answer') {
      this.#onAnswer(link, kind.value)
    } else if (isOwn && kind.case === 'graft' && link.answered) {
      this.#outbox.onGraft(link, kind.value)
    } else if (isOwn && kind.case === 'prune') {
      this.#outbox.onPrune()
    } else if (isOwn && kind.case === 'confirm') {
      this.#outbox.onConfirm(kind.value)
    } else if (!isOwn && kind.case === 'have') {
      this.#inbox.onHave(link, name, kind.value)
    } else if (!isOwn && kind.case === 'data' && batch) {
      this.#inbox.onData(link, name, kind.value, batch)
    } else if (!isOwn && kind.case === 'scout' && batch?.header.direct === false) {
      this.#inbox.onScout(link, name, kind.value, batch)
    } else {
      return
    }
    this.#progress.emit('progress')
  }

  #onAsk(link: Link, leaving: boolean): void {
    const horizon = { age: now() - this.#joinedAt, clock: unixTime() }
    if (leaving) {
      this.#inbox.sendHaves(link)
      this.#outbox.sendHave(link)
    }
    const farewell = leaving ? { leaving, epoch: this.#outbox.name.epoch, published: this.#outbox.waiting } : {}
    this.#send(link.channel, { case: 'answer', value: { ...horizon, ...farewell } })
  }

  #onAnswer(link: Link, answer: Answer): void {
    if (answer.leaving) {
      link.caughtUp = this.#inbox.goal(link, this.#topic, answer)
    } else if (!link.answered) {
      link.answered = true
      this.#inbox.confirmPublisher(link)
      this.#outbox.linkOpened(link)
    }
  }

  #linkUp(channel: Channel, id: bigint): void {
    this.#link = { id, channel, answered: false }
    this.#inbox.linkUp()
    this.#send(channel, { case: 'ask', value: {} })
    this.#report({ event: 'up', peer: channel.peer.toString() })
  }

  #linkDown(reason: DownReason): void {
    if (this.#link) {
      this.#report({ event: 'down', peer: this.#link.channel.peer.toString(), reason })
      this.#link = undefined
      this.#progress.emit('progress')
    }
  }

  #closeRequest(): void {
    this.#request = undefined
    this.#progress.emit('progress')
  }

  #isRequested(channel: Channel, name: Name, id: bigint): boolean {
    return sameBytes(name.topic, this.#topic) && this.#request?.id === id && this.#request.peer.equals(channel.peer)
  }

  #isLinked(channel: Channel, name: Name, id: bigint): boolean {
    return sameBytes(name.topic, this.#topic) && this.#link?.id === id && this.#link.channel === channel
  }

  /** Ends a stream that has no link and no open Request. */
  #release(channel: Channel): void {
    if (this.#link?.channel !== channel && !this.#request?.peer.equals(channel.peer)) {
      channel.sayGoodbye()
    }
  }

  #send(channel: Channel, kind: Exclude<FrameInit, { $typeName: string }>['kind']): void {
    channel.send({ name: { topic: this.#topic }, kind })
  }

  /** Waits for a condition, and returns false after a timeout without progress. */
  async #until(holds: () => boolean): Promise<boolean> {
    while (!holds()) {
      const patience = new AbortController()
      const timer = setTimeout(patience.abort.bind(patience), this.#timeoutMs)
      await once(this.#progress, 'progress', { signal: patience.signal }).catch(() => undefined)
      clearTimeout(timer)
      if (patience.signal.aborted) {
        return false
      }
    }
    return true
  }
}
