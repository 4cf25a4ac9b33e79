import { Service, type GossipComponents } from './service.ts'
import type { Gossip, GossipOptions } from './types.ts'

export { ClosedError, CursorError, UndeliveredError } from './errors.ts'
export type { GossipComponents } from './service.ts'
export type * from './types.ts'

/** Returns the service, for the services of createLibp2p. */
export function gossip(options: GossipOptions = {}): (components: GossipComponents) => Gossip {
  return (components) => new Service(components, options)
}
