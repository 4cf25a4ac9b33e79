// "Membership" and "Roles" of docs/wire.md, for a client: it keeps a few members, and is nobody's way into the swarm.
import type { PeerId } from '@libp2p/interface'
import { Disconnect_Reason as Reason, Request_Kind, Role, type Accept, type Request } from '../gen/gossip_pb.js'
import { backoff, now } from './clock.ts'
import { Contacts, type Contact } from './contacts.ts'
import type { Context } from './context.ts'
import { asError } from './errors.ts'
import { Link } from './link.ts'
import type { NeighborDown } from './types.ts'
import { randomId } from './wire/bytes.ts'
import { StalledError, type Channel } from './wire/channel.ts'
import { isLower } from './wire/channels.ts'

export const maxNeighbors = 8
const usualNeighbors = 2
const maxRequests = 4
/** After this long, an unanswered Request no longer keeps us from asking another member. */
const hedge = 1000
/** After so many refusals for want of room, we ask with MERGE. */
const maxReferrals = 6

const refusals: Partial<Record<Reason, string>> = {
  [Reason.LEFT]: 'it is not in the topic, or has another secret',
  [Reason.FULL]: 'it has no room for another client',
  [Reason.BARRED]: 'its application does not admit us',
  [Reason.EVICTED]: 'it gave our place to another peer',
}

export interface LinkHandler {
  onLinkUp(link: Link): void
  onLinkDown(link: Link, reason: NeighborDown['reason'], error?: Error): void
}

/** Our open Request. It outlives a graceful end of its stream. */
interface Asking {
  readonly id: bigint
  readonly contact: Contact
  readonly at: number
  /** The stream that last carried it. */
  channel?: Channel
}

export class Membership {
  readonly contacts: Contacts
  readonly #context: Context
  readonly #handler: LinkHandler
  readonly #links = new Map<string, Link>()
  readonly #requests = new Map<string, Asking>()

  /** How many members we look for. We take one more if it offers itself, or may fill a hole. */
  #sought = usualNeighbors
  #retired = false
  #referrals = 0
  #failures = 0
  #askAt = -Infinity
  #shuffles = 0
  #shuffleAt = -Infinity

  constructor(context: Context, handler: LinkHandler) {
    this.contacts = new Contacts(context.self, context.canDial)
    this.#context = context
    this.#handler = handler
  }

  get links(): Link[] {
    return [...this.#links.values()]
  }

  linkOn(channel: Channel): Link | undefined {
    const link = this.#links.get(channel.peer.toString())
    return link?.channel === channel ? link : undefined
  }

  needs(peer: PeerId): boolean {
    return this.#links.has(peer.toString()) || this.#requests.has(peer.toString())
  }

  want(n: number): void {
    this.#sought = Math.max(this.#sought, n)
  }

  /** Whether we know of a member that has neither failed us nor said that it leaves. */
  get knowsStayer(): boolean {
    const untried = ({ peer, setback }: Contact): boolean => !setback && !this.#links.has(peer.toString())
    return this.links.some((link) => !link.leaving) || this.contacts.all().some(untried)
  }

  /** Says in words why there are no more neighbours. */
  explain(): string {
    const others = this.contacts.all().filter(({ peer }) => !this.#links.has(peer.toString()))
    const told = others.slice(0, 4).map(({ peer, setback }) => `${peer.toString()}: ${setback?.why ?? 'no answer yet'}`)
    return told.length > 0 ? told.join('; ') : 'there is no other member to try: give bootstrap addresses'
  }

  /** Asks one more member, who may have what the neighbours lack. Reports whether one may yet answer. */
  askFurther(): boolean {
    this.#seek(this.#room)
    return [...this.#requests.values()].some(({ contact }) => contact.failures === 0)
  }

  /** Does what is due, and returns when more will be. */
  tick(): number {
    const at = now()
    const { timeout } = this.#context
    for (const asking of this.#requests.values()) {
      if (at > asking.at + 2 * timeout) {
        this.#withdraw(asking)
        this.#noteSetback(asking.contact, 'failure', 'it does not answer')
      }
    }
    for (const link of this.links) {
      if (link.measureSilence() > 3 * timeout) {
        this.#end(link, 'stalled', new StalledError('the member reads our frames, and does not answer them'))
      } else if (at > link.heardAt + timeout) {
        link.ping()
      }
    }
    const turn = this.links[this.#shuffles % this.#links.size]
    if (turn && at >= this.#shuffleAt) {
      this.#shuffle(turn)
    }
    return Math.min(this.#seek(this.#sought), this.#links.size > 0 ? this.#shuffleAt : Infinity)
  }

  /** Asks for and takes no more links. */
  retire(): void {
    this.#retired = true
    for (const asking of this.#requests.values()) {
      this.#withdraw(asking)
    }
  }

  /** Ends every link. */
  quit(): void {
    this.retire()
    for (const link of this.links) {
      this.#end(link, 'left')
    }
  }

  onRequest(channel: Channel, { link: id, role }: Request): void {
    const asking = this.#requests.get(channel.peer.toString())
    const old = this.linkOn(channel)
    if (old?.id === id || (asking?.channel === channel && isLower(this.#context.self, channel.peer))) {
      return
    }
    if (old) {
      this.#down(old, 'failed', new Error('the member has lost the link'))
    }
    this.#requests.delete(channel.peer.toString())
    if (this.#retired || this.#links.size >= this.#room || !relays(channel, role)) {
      this.#refuse(channel, id)
    } else {
      this.#context.send(channel, { case: 'accept', value: { link: id, role: roleOn(channel) } })
      this.#up(channel, id)
    }
  }

  onAccept(channel: Channel, { link: id, role }: Accept): void {
    const asking = this.#answered(channel, id)
    if (asking && this.#links.size < this.#room && relays(channel, role)) {
      this.#up(channel, id)
    } else if (this.linkOn(channel)?.id !== id) {
      this.#refuse(channel, id)
      if (asking && !relays(channel, role)) {
        this.#noteSetback(asking.contact, 'refusal', 'it relays nothing')
      }
    }
  }

  onDisconnect(channel: Channel, id: bigint, reason: Reason): void {
    const link = this.linkOn(channel)
    const contact = this.#answered(channel, id)?.contact ?? (link?.id === id ? this.contacts.find(channel.peer) : undefined)
    if (link?.id === id) {
      this.#down(link, reason === Reason.LEFT ? 'left' : 'evicted')
    }
    if (contact) {
      // A member that restarts is briefly not in the topic.
      this.#noteSetback(contact, reason === Reason.LEFT ? 'failure' : 'refusal', refusals[reason] ?? 'it takes no link now')
      this.#referrals += reason === Reason.FULL ? 1 : 0
    }
  }

  /** The peer has said Goodbye, or with an error, the stream has failed. */
  onStreamEnd(channel: Channel, error?: Error): void {
    const link = this.linkOn(channel)
    const asking = this.#requests.get(channel.peer.toString())
    const contact = asking?.contact ?? this.contacts.find(channel.peer)
    if (link) {
      this.#down(link, error instanceof StalledError ? 'stalled' : error ? 'failed' : 'left', error)
    } else if (asking?.channel !== channel) {
      return
    } else if (!error) {
      void this.#send(asking) // It crossed the Goodbye.
      return
    }
    this.#requests.delete(channel.peer.toString())
    if (contact) {
      this.#noteSetback(contact, 'failure', error?.message ?? 'it has left')
    }
  }

  get #room(): number {
    return Math.max(this.#sought, usualNeighbors + 1)
  }

  /** Asks members until so many are linked or about to answer, and returns when to look again. */
  #seek(count: number): number {
    const at = now()
    const staying = this.links.filter((link) => !link.leaving).length
    // Those that leave hold their places until they have gone.
    if (this.#retired || staying >= count || this.#links.size >= this.#room) {
      return Infinity
    }
    const free = this.contacts.all().filter(({ peer }) => !this.needs(peer))
    const coming = [...this.#requests.values()].filter((asking) => at < asking.at + hedge).length
    const best = free
      .filter(({ retryAt }) => retryAt <= at)
      .map((contact) => ({ contact, rank: contact.failures + Math.random() })) // Chance spreads the clients.
      .sort((a, b) => a.rank - b.rank)
    const wanted = at < this.#askAt ? 0 : Math.min(count - staying - coming, maxRequests - this.#requests.size)
    for (const { contact } of best.slice(0, Math.max(0, wanted))) {
      const asking = { id: randomId(), contact, at }
      this.#requests.set(contact.peer.toString(), asking)
      void this.#send(asking)
    }
    return Math.min(...[this.#askAt, ...free.map(({ retryAt }) => retryAt)].filter((due) => due > at))
  }

  async #send(asking: Asking): Promise<void> {
    const { channels } = this.#context
    const key = asking.contact.peer.toString()
    const instance = asking.channel?.hello?.instance
    asking.channel = undefined
    try {
      const channel = await channels.open(asking.contact)
      if (this.#requests.get(key) !== asking) {
        channels.release(channel)
        return
      }
      if (!channel.isOpen || (instance !== undefined && instance !== channel.hello?.instance)) {
        throw new Error('its stream ended before it answered')
      }
      asking.channel = channel
      this.#context.send(channel, { case: 'request', value: { link: asking.id, kind: this.#kind(), role: roleOn(channel) } })
    } catch (error) {
      if (this.#requests.get(key) === asking) {
        this.#withdraw(asking)
        this.#noteSetback(asking.contact, 'failure', asError(error).message)
        this.#context.wake()
      }
    }
  }

  /** Only the first link may cost a member anything. JOIN would send members to us that cannot dial us. */
  #kind(): Request_Kind {
    const urgent = this.#referrals < maxReferrals ? Request_Kind.URGENT : Request_Kind.MERGE
    return this.links.some((link) => !link.leaving) ? Request_Kind.SPARE : urgent
  }

  /** Asks a neighbour for contacts: often after a change of links, and then the more rarely the less we need them. */
  #shuffle(link: Link): void {
    const known = this.contacts.all().filter(({ setback }) => !setback).length
    this.#shuffleAt = now() + backoff(++this.#shuffles, 250, known > this.#sought ? 300_000 : 10_000)
    link.send({ case: 'shuffle', value: {} })
  }

  #answered(channel: Channel, id: bigint): Asking | undefined {
    const asking = this.#requests.get(channel.peer.toString())
    return asking?.id === id && this.#requests.delete(channel.peer.toString()) ? asking : undefined
  }

  #withdraw({ id, contact, channel }: Asking): void {
    this.#requests.delete(contact.peer.toString())
    const current = this.#context.channels.with(contact.peer)
    if (channel) {
      this.#refuse(channel, id)
    }
    if (current) {
      this.#context.channels.release(current)
    }
  }

  #refuse(channel: Channel, id: bigint): void {
    this.#context.send(channel, { case: 'disconnect', value: { link: id, reason: this.#retired ? Reason.LEFT : Reason.REFUSED } })
  }

  #noteSetback(contact: Contact, kind: 'failure' | 'refusal', why: string): void {
    contact.fail(kind, why, now())
    // However many contacts we are given, failing dials slow down to a few a second.
    this.#askAt = now() + Math.min(this.#failures++ * 20, 1000)
  }

  #up(channel: Channel, id: bigint): void {
    const link = new Link(this.#context, channel, id)
    const contact = this.contacts.find(link.peer)
    if (contact) {
      contact.setback = undefined
    }
    this.#links.set(link.peer.toString(), link)
    this.#referrals = this.#failures = this.#shuffles = 0
    this.#handler.onLinkUp(link)
    this.#shuffle(link) // It may be our only way to the others, and may not last.
  }

  #end(link: Link, reason: NeighborDown['reason'], error?: Error): void {
    const contact = this.contacts.find(link.peer)
    this.#refuse(link.channel, link.id)
    this.#down(link, reason, error)
    if (contact && error) {
      this.#noteSetback(contact, 'failure', error.message)
    }
    this.#context.channels.release(link.channel)
  }

  #down(link: Link, reason: NeighborDown['reason'], error?: Error): void {
    this.#links.delete(link.peer.toString())
    const contact = this.contacts.find(link.peer)
    // Links that end at once, as when two tabs have one key, must not end the back-off.
    if (contact && now() > link.upAt + this.#context.timeout) {
      contact.failures = 0
    }
    // A member that had no place to spare may make room for a client that is alone.
    for (const other of this.#links.size === 0 ? this.contacts.all() : []) {
      other.hasten()
    }
    this.#shuffles = 0
    this.#shuffleAt = -Infinity
    this.#handler.onLinkDown(link, reason, error)
  }
}

function roleOn(channel: Channel): Role {
  return channel.speaks('roles') ? Role.CLIENT : Role.UNSAID
}

/** A Go node that has yet to be dialled is a client too, but it has a record, and relays. */
function relays(channel: Channel, role: Role): boolean {
  return role === Role.MEMBER || (role !== Role.WRITER && (channel.hello?.record.length ?? 0) > 0)
}
