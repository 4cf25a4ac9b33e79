// Whom to ask for what a source lacks, and when to give up on it.
import { now } from './clock.ts'
import { grace } from './coverage.ts'
import type { Link } from './link.ts'
import type { Edge, Source } from './source.ts'

/** A feeder that has sent a batch within this time may have ours in its queue. */
const lately = 1000

export interface RepairEnv {
  readonly timeout: number
  links(): Link[]
  /** As for Coverage. */
  askFurther(): boolean
  askKeeper(heard: number, noticedAt: number): boolean
}

export type Step = { do: 'wait' } | { do: 'graft'; link: Link } | { do: 'give up' }

/** Returns the next step for a source that has waited since a time. One feeder at a time keeps to one copy. */
export function nextStep(env: RepairEnv, source: Source, { since, heard }: NonNullable<Source['wait']>): Step {
  const at = now()
  const { timeout } = env
  const links = env.links()
  const edges = [...source.edges].map(([link, edge]) => ({ link, edge }))
  const isAhead = (edge?: Edge): boolean => (edge?.claim ?? 0n) > source.watermark
  const hopeful = edges.filter(({ edge }) => isAhead(edge) && !source.isSpent(edge))
  const feeders = edges.filter(({ edge }) => edge.feeding && !source.isSpent(edge) && (isAhead(edge) || !edge.stuck))
  const busy = feeders.some(({ link }) => link.channel.isReceiving || at < link.dataAt + lately)

  const unasked = hopeful.filter(({ edge }) => !edge.feeding && (!edge.dropped || at > source.askedAt + lately))
  const next = unasked.find(({ link }) => link.publishes(source.id)) ?? unasked[0]
  if (next) {
    const patience = busy ? timeout / 2 : grace + 2 * next.link.roundTrip
    return feeders.length === 0 || at > Math.max(since, source.askedAt) + patience ? { do: 'graft', link: next.link } : { do: 'wait' }
  }

  const refusing = edges.filter(({ edge }) => source.isSpent(edge))
  const lacksStubs = source.phase !== 'named' && (source.early[0]?.batch.header.first ?? Infinity) <= source.watermark + 1n
  let patience = 0
  if (hopeful.length > 0) {
    patience = (busy ? 30 : refusing.length > 0 ? 1 : 6) * timeout
  } else if (refusing.length === 0) {
    patience = 6 * timeout // Whoever named it has gone, and the others may still be fetching it.
  } else if (links.some((link) => !link.isSettled)) {
    patience = timeout
  } else if (!lacksStubs && refusing.every(({ link }) => link.followedSince > source.born) && at < since + timeout && env.askFurther()) {
    patience = timeout // They are too young for it, and an older member may have it.
  } else if (links.some((link) => !isAhead(source.edges.get(link)))) {
    patience = 2 * grace
  }
  // Time counts only while we are in touch: after a sleep, the links may be dead without our knowing.
  const inTouchAt = Math.max(...links.map((link) => Math.max(link.upAt, link.heardAt, link.dataAt) + 2 * timeout))
  return Math.min(at, inTouchAt) < since + patience || (!lacksStubs && env.askKeeper(heard, since)) ? { do: 'wait' } : { do: 'give up' }
}
