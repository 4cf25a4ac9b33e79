import type { PeerId } from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'
import type { Channel } from './wire/channel.ts'
import type { Channels } from './wire/channels.ts'
import type { Kind } from './wire/frames.ts'
import type { SourceId } from './wire/names.ts'

/** A Context is what the parts of one topic share. */
export interface Context {
  readonly self: PeerId
  readonly timeout: number
  readonly maxMessageSize: number
  readonly channels: Channels
  /** Whether the host has a transport for an address. */
  readonly canDial: (address: Multiaddr) => boolean
  /** Sends a frame under the topic's name for that peer. */
  send(channel: Channel, kind: Kind, source?: SourceId, body?: Uint8Array): void
  /** Says that something has changed other than by a frame. */
  wake(): void
}
