import type { Gossip, GossipOptions } from './types.ts'

export { ClosedError, CursorError, UndeliveredError } from './errors.ts'
export type * from './types.ts'

/** Returns the service, for the services of createLibp2p. */
export function gossip(options: GossipOptions = {}): (components: object) => Gossip {
  throw new Error(`the client is not built yet: ${JSON.stringify(options)}`)
}
