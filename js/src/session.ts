// One topic's protocol: it hands each frame to the part that it concerns, and keeps their time.
import type { PeerId, PrivateKey } from '@libp2p/interface'
import { Disconnect_Reason as Reason, type Answer, type Lack } from '../gen/gossip_pb.js'
import { instantOf, now, wallAt } from './clock.ts'
import type { Context } from './context.ts'
import { Coverage, grace } from './coverage.ts'
import { Position, slack } from './cursor.ts'
import { Feed } from './feed.ts'
import { Inbox } from './inbox.ts'
import { Keepers } from './keepers.ts'
import type { Link } from './link.ts'
import { Membership } from './membership.ts'
import { Outbox } from './outbox.ts'
import { Publisher } from './publisher.ts'
import type { NeighborDown } from './types.ts'
import { Waiters } from './waiters.ts'
import { headerOf, lastSeq, verify, type Batch } from './wire/batch.ts'
import { randomId, sameBytes } from './wire/bytes.ts'
import type { Channel } from './wire/channel.ts'
import type { NamedFrame } from './wire/frames.ts'
import { sourceId, type Names, type SourceId } from './wire/names.ts'
import { openRecord } from './wire/records.ts'

/** The time between two ticks while anything is under way, and otherwise. The second also notices the end of a sleep. */
const busyTick = 25
const idleTick = 1000
const deepestLack = 6

export type Node = Omit<Context, 'send' | 'wake'> & { readonly key: PrivateKey }

export interface SessionOptions {
  name: string
  names: Names
  resume?: Uint8Array
  replay: number
  bufferSize: number
}

/** What a resume or a replay waits for, until 'caught-up'. */
interface Past {
  readonly replays: boolean
  /** When the first neighbour had announced its part, and how much of that is still to come. */
  announcedAt?: number
  backlog?: () => bigint
}

export class Session {
  readonly waiters = new Waiters()
  readonly membership: Membership
  readonly outbox: Outbox
  readonly publisher: Publisher
  readonly feed: Feed
  readonly #node: Node
  readonly #names: Names
  readonly #wireNames = new WeakMap<Channel, { ours: Uint8Array; theirs: Uint8Array }>()
  readonly #inbox: Inbox
  readonly #coverage: Coverage
  readonly #keepers: Keepers

  #past?: Past
  #timer?: ReturnType<typeof setTimeout>
  #tickAt = Infinity
  #ended = false

  constructor(node: Node, { name, names, resume, replay, bufferSize }: SessionOptions) {
    const { timeout, maxMessageSize } = node
    const position = resume ? Position.decode(names.signed, resume) : new Position(names.signed, wallAt(now() - replay))
    const since = Math.min(instantOf(position.since), now())
    const heard = Math.min(instantOf(position.heard), now())
    const owedSince = resume ? since : now()
    if (!resume) {
      position.waive(Date.now())
    }
    this.#node = node
    this.#names = names
    this.#past = resume || replay > 0 ? { replays: !resume } : undefined
    const feed = (this.feed = new Feed(name, position, bufferSize, this.#past !== undefined))
    feed.heard = heard
    if (position.isCut) {
      feed.doubt()
    }

    const context: Context = {
      ...node,
      send: (channel, kind, source, body) => {
        channel.send({ name: { topic: this.#namesOn(channel).ours, publisher: source?.publisher, epoch: source?.epoch }, kind, body })
      },
      wake: this.wake.bind(this),
    }
    this.membership = new Membership(context, { onLinkUp: this.#onLinkUp.bind(this), onLinkDown: this.#onLinkDown.bind(this) })
    const help = {
      timeout,
      links: () => this.membership.links,
      askFurther: () => this.membership.askFurther(),
      askKeeper: (heard: number, noticedAt: number) => this.#keepers.ask(Math.max(this.#inbox.since, heard - slack), noticedAt),
    }
    this.outbox = new Outbox(sourceId(node.self.toMultihash().bytes, randomId()))
    this.#inbox = new Inbox({ ...help, maxMessageSize, feed }, since, owedSince, position.marks)
    const progress = this.#inbox.progress.bind(this.#inbox)
    this.#coverage = new Coverage({ ...help, progress, doubt: feed.doubt.bind(feed) }, owedSince, resume && heard)
    this.#keepers = new Keepers(context, {
      hasRoom: () => feed.hasRoom,
      onStored: (source, ...rest) => {
        if (source.key !== this.outbox.source.key) {
          this.#inbox.onStored(source, ...rest)
        }
      },
      onSupplied: this.#coverage.onSupplied.bind(this.#coverage),
    })
    this.publisher = new Publisher(node.key, names.signed, this.outbox, (signed) => {
      if (signed && !this.#ended) {
        feed.deliver(this.outbox.source, signed, now(), 0n, maxMessageSize)
      }
      this.wake()
    })
  }

  get hasEnded(): boolean {
    return this.#ended
  }

  needs(peer: PeerId): boolean {
    return this.membership.needs(peer) || this.#keepers.needs(peer)
  }

  /** Whether a frame is this topic's. A peer without the secret refuses us under the name that we used. */
  owns(channel: Channel, { name, kind }: NamedFrame): boolean {
    const { ours, theirs } = this.#namesOn(channel)
    return sameBytes(name.topic, theirs) || (kind.case === 'disconnect' && sameBytes(name.topic, ours))
  }

  /** Lets the waiting calls look again, and has the next tick come soon. */
  wake(): void {
    this.publisher.admit()
    this.waiters.check()
    this.#tickBy(now() + busyTick)
  }

  /** Looks for members at once. */
  seek(): void {
    this.#tickBy(now())
  }

  /** Ends every link without further ado. What the reader has yet to take stays. */
  end(): void {
    this.#ended = true
    clearTimeout(this.#timer)
    this.#keepers.stop()
    this.membership.quit()
    this.feed.release()
    this.waiters.check()
  }

  async onFrame(channel: Channel, frame: NamedFrame): Promise<void> {
    const { kind, name } = frame
    const header = name.epoch === 0n ? undefined : headerOf(frame)
    const batch = header && (await verify(this.#names.signed, frame, header))
    const isMember = sameBytes(name.topic, this.#namesOn(channel).theirs)
    await this.#learn(channel, frame, isMember)
    if (this.#ended || channel.isOver) {
      return
    }
    const link = this.membership.linkOn(channel)
    if (kind.case === 'request' && channel.isOpen) {
      this.membership.onRequest(channel, kind.value)
    } else if (kind.case === 'accept' && channel.isOpen) {
      this.membership.onAccept(channel, kind.value)
    } else if (kind.case === 'disconnect' && !link?.onPong(kind.value.link)) {
      this.membership.onDisconnect(channel, kind.value.link, isMember ? kind.value.reason : Reason.LEFT)
    } else if (kind.case === 'page') {
      this.#keepers.onPage(channel, kind.value)
    } else if (kind.case === 'stored') {
      this.#keepers.onStored(channel, sourceId(name.publisher, name.epoch), kind.value, frame.size, batch)
    } else if (link && kind.case === 'ask') {
      this.#onAsk(link, kind.value.leaving)
    } else if (link && kind.case === 'answer') {
      this.#onAnswer(link, kind.value)
    } else if (link && kind.case === 'data' && batch?.header.direct) {
      this.#inbox.onDirect(link, sourceId(name.publisher, name.epoch), batch)
    } else if (link?.isOpen && kind.case === 'lack' && batch) {
      this.#onLack(link, frame, kind.value, batch)
    } else if (link?.isOpen && this.#isOwn(frame)) {
      this.#onOwnSource(link, frame)
    } else if (link?.isOpen && header && !batch && !header.direct) {
      // It counts as named and never proved, which ends in a gap.
      this.#inbox.onHave(link, sourceId(name.publisher, name.epoch), { low: 1n, watermark: lastSeq({ header }), stuck: true })
    } else if (link?.isOpen && name.epoch !== 0n && !header?.direct) {
      this.#onSource(link, sourceId(name.publisher, name.epoch), frame, batch)
    }
    this.wake()
  }

  onRoom(channel: Channel): void {
    const link = this.membership.linkOn(channel)
    if (link) {
      this.outbox.feed(link)
    }
  }

  /** The peer has said Goodbye, or with an error, the stream has failed. */
  onStreamEnd(channel: Channel, error?: Error): void {
    this.membership.onStreamEnd(channel, error)
    this.#keepers.onStreamEnd(channel, error)
    this.wake()
  }

  #namesOn(channel: Channel): { ours: Uint8Array; theirs: Uint8Array } {
    const { self } = this.#node
    const names = this.#wireNames.get(channel) ?? { ours: this.#names.wire(self, channel.peer), theirs: this.#names.wire(channel.peer, self) }
    this.#wireNames.set(channel, names)
    return names
  }

  #isOwn({ name }: NamedFrame): boolean {
    return name.epoch === this.outbox.source.epoch && sameBytes(name.publisher, this.outbox.source.publisher)
  }

  /** Takes the records in a frame, from a member that we have to do with. */
  async #learn(channel: Channel, { kind }: NamedFrame, isMember: boolean): Promise<void> {
    const { contacts } = this.membership
    if (!isMember || (kind.case !== 'request' && !this.membership.needs(channel.peer))) {
      return
    }
    if (kind.case === 'keeper') {
      const itself = { peer: channel.peer, addresses: contacts.find(channel.peer)?.addresses ?? [] }
      const keeper = kind.value.record.length > 0 ? await openRecord(kind.value.record) : itself
      if (keeper && (keeper === itself || keeper.addresses.some(this.#node.canDial))) {
        this.#keepers.learn(keeper)
      }
    } else if (kind.case === 'shuffle' || kind.case === 'disconnect' || kind.case === 'forwardJoin') {
      for (const record of await Promise.all((kind.case === 'forwardJoin' ? [kind.value.joiner] : kind.value.contacts).map(openRecord))) {
        if (record) {
          contacts.learn(record)
        }
      }
    } else if ((kind.case === 'request' || kind.case === 'accept') && channel.hello) {
      const record = await openRecord(channel.hello.record)
      if (record?.peer.equals(channel.peer)) {
        contacts.learn(record)
      }
    }
  }

  #onSource(link: Link, source: SourceId, { kind }: NamedFrame, batch?: Batch): void {
    if (kind.case === 'data' && batch) {
      link.dataAt = now()
      this.#inbox.onData(link, source, kind.value, batch)
    } else if (kind.case === 'scout' && batch) {
      this.#inbox.onScout(link, source, kind.value, batch)
    } else if (kind.case === 'have') {
      this.#inbox.onHave(link, source, kind.value)
    } else if (kind.case === 'notice') {
      this.#coverage.onNotice(link, source, kind.value)
    }
  }

  #onOwnSource(link: Link, { kind }: NamedFrame): void {
    if (kind.case === 'graft') {
      this.outbox.onGraft(link, kind.value)
    } else if (kind.case === 'prune') {
      this.outbox.onPrune(link)
    } else if (kind.case === 'confirm') {
      this.outbox.onConfirm(link, kind.value, !link.leaving || kind.value.kept || !this.membership.knowsStayer)
    }
  }

  /** We hold only our own payloads, and nobody is behind us. Silence would make the member wait for a timeout. */
  #onLack(link: Link, frame: NamedFrame, lack: Lack, { header }: Batch): void {
    if (lack.depth < deepestLack && !header.direct && !(this.#isOwn(frame) && this.outbox.holds(header.first))) {
      link.send({ case: 'lack', value: { ...lack, depth: deepestLack } }, sourceId(frame.name.publisher, frame.name.epoch))
    }
  }

  #onAsk(link: Link, leaving: boolean): void {
    const { source, settled } = this.outbox
    const { assigned } = this.publisher
    if (leaving) {
      link.leaving = true
      this.#inbox.seeOff(link)
      this.outbox.announce(link)
    }
    const farewell = leaving ? { leaving, epoch: source.epoch, published: assigned > settled ? assigned : 0n } : {}
    link.send({ case: 'answer', value: { ...this.#inbox.horizon(), ...farewell } })
    link.answered = true
    link.ping()
  }

  #onAnswer(link: Link, answer: Answer): void {
    const opens = !link.isOpen
    if (answer.leaving) {
      link.debt = this.#inbox.debt(link, answer)
      return
    }
    link.onAnswer(answer)
    if (opens) {
      this.#inbox.onLinkOpen(link)
      this.outbox.announce(link)
      // The older links' word must reach to where this one's begins.
      for (const other of this.membership.links) {
        other.ping()
      }
    }
  }

  #onLinkUp(link: Link): void {
    link.send({ case: 'ask', value: {} })
    this.outbox.onLinkUp(link)
    this.feed.tell({ type: 'neighbor-up', peer: link.peer })
  }

  #onLinkDown(link: Link, reason: NeighborDown['reason'], error?: Error): void {
    if (!this.#ended) {
      this.#coverage.follow(link)
      this.#inbox.onLinkDown(link)
      this.outbox.onLinkDown(link)
    }
    this.feed.tell({ type: 'neighbor-down', peer: link.peer, reason, ...(error && { error }) })
  }

  #tickBy(at: number): void {
    if (at < this.#tickAt && !this.#ended) {
      clearTimeout(this.#timer)
      this.#tickAt = at
      this.#timer = setTimeout(this.#tick.bind(this), at - now())
    }
  }

  #tick(): void {
    this.#tickAt = Infinity
    const due = this.membership.tick()
    this.#keepers.tick()
    this.#inbox.tick()
    this.#coverage.tick()
    this.outbox.tick()
    this.feed.tick()
    if (this.#past && this.#isCaughtUp(this.#past)) {
      this.#past = undefined
      this.feed.release()
      this.feed.tell({ type: 'caught-up' })
    }
    if (!this.#past) {
      this.feed.heard = Math.max(this.feed.heard, Math.min(this.#coverage.until, this.#inbox.heard))
    }
    this.waiters.check()
    const awaited = this.#past !== undefined || this.#inbox.isWaiting || this.#coverage.isInDoubt
    const busy = this.#keepers.isScanning || (awaited && this.membership.links.length > 0)
    this.#tickBy(Math.max(now() + busyTick, Math.min(due, now() + (busy ? busyTick : idleTick))))
  }

  #isCaughtUp(past: Past): boolean {
    const links = this.membership.links.filter((link) => link.isSettled)
    if (links.length === 0) {
      past.announcedAt = past.backlog = undefined
      return false
    }
    const { since } = this.#inbox
    const announcedAt = (past.announcedAt ??= now())
    // If the neighbours are younger than the past, an older member or a keeper gets its chance.
    if (links.every((link) => link.followedSince > since)) {
      if ((past.replays && this.#keepers.ask(since, announcedAt)) || now() < announcedAt + grace) {
        return false
      }
    }
    past.backlog ??= this.#inbox.backlog()
    return past.backlog() === 0n && !this.#coverage.isInDoubt && !this.#keepers.isScanning
  }
}
