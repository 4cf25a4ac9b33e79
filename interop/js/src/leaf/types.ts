import type { Channel } from './channel.ts'

/** A Link makes a peer our neighbour. */
export interface Link {
  id: bigint
  channel: Channel
  /** Whether we have read the neighbour's Answer. Broadcast frames wait for it. */
  answered: boolean
  /** Set once it has answered our Ask with leaving: whether we have all that it named. */
  caughtUp?: () => boolean
}

export type DownReason = 'left' | 'evicted' | 'failed'

export type LeafEvent =
  | { event: 'up'; peer: string }
  | { event: 'down'; peer: string; reason: DownReason }
  | { event: 'ended'; peer: string; error?: string } // a stream; without an error, by the handshake
  | { event: 'message'; from: string; data: Uint8Array; direct: boolean }
  | { event: 'gap'; from: string; count: number }

export type Report = (event: LeafEvent) => void
