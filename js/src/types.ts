// The public API. docs/javascript.md is its manual.
import type { AbortOptions, PeerId } from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'

export interface GossipOptions {
  /** How long a peer may make no progress, in milliseconds. The default is 10,000. */
  peerTimeout?: number
  /** The largest payload to publish or receive, in bytes. The default is 1 MiB. */
  maxMessageSize?: number
}

export interface JoinOptions {
  /** Addresses of members, each ending in /p2p/ID. They are never forgotten. */
  bootstrap?: Multiaddr[]
  /** Makes the topic private: at least 16 random bytes that all its members share. */
  secret?: Uint8Array
  /** A cursor. Events go on just after it, and 'caught-up' follows the past. */
  resume?: Uint8Array
  /** Without a cursor, begin this many milliseconds ago. 'caught-up' follows the past. */
  replay?: number
  /** How many bytes of unread events to hold before a 'lagged' gap. The default is 16 MiB. */
  bufferSize?: number
}

export interface Gossip {
  /** Returns at once, and finds members in the background. Throws if the topic is joined already. */
  join(name: string, options?: JoinOptions): Topic
}

export interface Topic extends AsyncIterable<GossipEvent> {
  readonly name: string
  /** Queues a copy of data, in the order of the calls. It waits only while too much is unconfirmed. */
  publish(data: Uint8Array, options?: AbortOptions): Promise<void>
  /** Waits until members have confirmed all that was published so far, or rejects with UndeliveredError. */
  flush(options?: AbortOptions): Promise<void>
  /** Flushes, takes in what the neighbours have, and leaves. The topic is left even if it rejects. */
  leave(options?: AbortOptions): Promise<void>
  /** Waits for n neighbours, and keeps that many from then on. If aborted, its error says why there are fewer. */
  waitNeighbors(n: number, options?: AbortOptions): Promise<void>
  neighbors(): PeerId[]
  /** Adds to the bootstrap addresses, and tries them now if neighbours are wanted. */
  addPeers(...addresses: Multiaddr[]): void
  /** Yields each event since the join once, and ends after the topic is left. A later loop goes on where one stopped. */
  events(options?: AbortOptions): AsyncIterableIterator<GossipEvent>
  /** The position just after the last event that was yielded. Go's WithResume takes it too. */
  cursor(): Uint8Array
}

export type GossipEvent = Message | Gap | CaughtUp | NeighborUp | NeighborDown

/** A Message has its publisher's signature. Our own are yielded too. */
export interface Message {
  type: 'message'
  topic: string
  from: PeerId
  /** Drawn anew each time that the publisher joins. */
  epoch: bigint
  seq: bigint
  /** By the publisher's clock. */
  time: Date
  data: Uint8Array
  /** Set if a neighbour sent it with ToNeighbors. Such messages have seqs of their own, and are not resumed. */
  direct?: true
}

/** A Gap stands where messages are missing. */
export interface Gap {
  type: 'gap'
  /** Absent if the publishers are unknown or many. */
  from?: PeerId
  epoch: bigint
  /** For 'uncertain' it is the most that may be missing, or 0 if even that is unknown. */
  count: bigint
  reason: 'lagged' | 'expired' | 'rejected' | 'uncertain'
}

/** CaughtUp comes once after a resume or a replay, when the past has been delivered or counted. */
export interface CaughtUp {
  type: 'caught-up'
}

export interface NeighborUp {
  type: 'neighbor-up'
  peer: PeerId
}

export interface NeighborDown {
  type: 'neighbor-down'
  peer: PeerId
  reason: 'left' | 'evicted' | 'failed' | 'stalled'
  error?: Error
}
