// The members that we know of, and when each may be asked for a link.
import type { PeerId } from '@libp2p/interface'
import { peerIdFromString } from '@libp2p/peer-id'
import { isMultiaddr, type Multiaddr } from '@multiformats/multiaddr'
import { backoff } from './clock.ts'
import { idIn, type Addressee, type Record } from './wire/records.ts'

const maxLearned = 64
const maxAddresses = 32
const pauses = {
  failure: { first: 250, limit: 20_000 },
  /** The member is there, and has no room or no wish for us. */
  refusal: { first: 5000, limit: 60_000 },
}

export class Contact implements Addressee {
  readonly peer: PeerId
  /** The application's come first, and stay. */
  given: Multiaddr[] = []
  record?: Record
  /** In a row. A link that lasts ends the row. */
  failures = 0
  retryAt = -Infinity
  setback?: { kind: keyof typeof pauses; why: string; at: number }

  constructor(peer: PeerId) {
    this.peer = peer
  }

  get addresses(): Multiaddr[] {
    return [...this.given, ...(this.record?.addresses ?? [])]
  }

  fail(kind: keyof typeof pauses, why: string, at: number): void {
    const { first, limit } = pauses[kind]
    this.setback = { kind, why, at }
    this.retryAt = at + backoff(++this.failures, first, limit)
  }

  /** Cuts the pause to the shortest for its cause. */
  hasten(): void {
    if (this.setback) {
      this.retryAt = Math.min(this.retryAt, this.setback.at + backoff(1, pauses[this.setback.kind].first, Infinity))
    }
  }
}

export class Contacts {
  readonly #byPeer = new Map<string, Contact>()
  readonly #self: PeerId
  readonly #canDial: (address: Multiaddr) => boolean

  constructor(self: PeerId, canDial: (address: Multiaddr) => boolean) {
    this.#self = self
    this.#canDial = canDial
  }

  all(): Contact[] {
    return [...this.#byPeer.values()]
  }

  find(peer: PeerId): Contact | undefined {
    return this.#byPeer.get(peer.toString())
  }

  /** Takes the application's addresses: all of them, or if it throws, none. */
  add(addresses: Multiaddr[]): void {
    for (const [address, peer] of addresses.map((address) => [address, peerAt(address)] as const)) {
      const contact = this.#contact(peer)
      if (contact && !contact.given.some((known) => known.equals(address))) {
        contact.given.push(address)
      }
      contact?.hasten()
    }
  }

  /** Takes a member's record, if we could dial it: a browser has no use for TCP. */
  learn({ peer, seq, addresses }: Record): void {
    const dialable = addresses.filter(this.#canDial).slice(0, maxAddresses)
    const contact = dialable.length > 0 ? this.#contact(peer) : undefined
    if (!contact || (contact.record && contact.record.seq >= seq)) {
      return
    }
    contact.record = { peer, seq, addresses: dialable }
    const learned = this.all().filter(({ given }) => given.length === 0)
    if (learned.length > maxLearned) {
      // Hearsay replaces only those that have failed, so that nobody can crowd the good ones out.
      const worst = learned.reduce((a, b) => (b.failures > a.failures ? b : a), contact)
      this.#byPeer.delete(worst.peer.toString())
    }
  }

  #contact(peer: PeerId): Contact | undefined {
    if (peer.equals(this.#self)) {
      return undefined
    }
    const contact = this.find(peer) ?? new Contact(peer)
    this.#byPeer.set(peer.toString(), contact)
    return contact
  }
}

function peerAt(address: Multiaddr): PeerId {
  if (!isMultiaddr(address)) {
    throw new TypeError(`a member's address must be a Multiaddr, not a ${typeof address}: make one with multiaddr()`)
  }
  const id = idIn(address)
  if (id === undefined) {
    throw new TypeError(`the address ${address.toString()} does not end in /p2p/ and the member's peer ID`)
  }
  return peerIdFromString(id)
}
