// Whether we may have missed publishers altogether: the outages and "Notices" of docs/wire.md.
import type { Notice } from '../gen/gossip_pb.js'
import { fromNanos, now } from './clock.ts'
import type { Link } from './link.ts'
import type { SourceId } from './wire/names.ts'

const maxRumours = 1024
/** How long a neighbour that is itself behind gets to catch up. */
export const grace = 500

/** A Rumour is a message that a Notice has named, and that we may be owed. */
interface Rumour {
  source: SourceId
  seq: bigint
  born: number
  at: number
  cleared: boolean
}

export interface CoverageEnv {
  readonly timeout: number
  links(): Link[]
  /** How far we are with a message: 'coming' if a neighbour has offered it. */
  progress(source: SourceId, seq: bigint): 'had' | 'coming' | 'unknown'
  /** Each reports whether help may yet come: from another member, or from a keeper for what was published since a time. */
  askFurther(): boolean
  askKeeper(heard: number, noticedAt: number): boolean
  /** Tells the reader that something may be missing. */
  doubt(): void
}

/**
 * A member announces every source that it has followed since its horizon. So we have heard of everything for as long as
 * our links' times overlap. Between them lies an outage, for which only an older member or a keeper can answer.
 */
export class Coverage {
  readonly #env: CoverageEnv
  readonly #rumours = new Map<string, Rumour>()
  /** Messages from before then are no loss: we had not joined, or the reader has been told. */
  #owedSince: number
  #until: number
  /** A newcomer takes its first member's word, or the first to join a new swarm would begin with a gap. */
  #trusting: boolean
  #outageNoticedAt?: number

  constructor(env: CoverageEnv, owedSince: number, heard?: number) {
    this.#env = env
    this.#owedSince = owedSince
    this.#until = heard ?? owedSince
    this.#trusting = heard === undefined
  }

  /** We have heard of every message that the members had by then. */
  get until(): number {
    return Math.min(this.#until, ...this.#suspects().map(({ born }) => born))
  }

  get isInDoubt(): boolean {
    return this.#outageNoticedAt !== undefined || this.#suspects().length > 0
  }

  onNotice(link: Link, source: SourceId, { seq, age, early }: Notice): void {
    const key = `${source.key}/${seq}`
    const born = now() - link.roundTrip - fromNanos(age)
    const known = this.#rumours.get(key)
    if (known) {
      known.cleared ||= early
    } else if (born >= this.#owedSince && this.#rumours.size < maxRumours && this.#env.progress(source, seq) !== 'had') {
      this.#rumours.set(key, { source, seq, born, at: now(), cleared: early })
      // Another neighbour may know that we are not owed it.
      for (const other of early ? [] : this.#env.links()) {
        if (other !== link && other.isOpen && other.channel.speaks('accounting')) {
          other.send({ case: 'notice', value: { seq, age } }, source)
        }
      }
    }
  }

  /** A keeper has supplied all that was published between two times. */
  onSupplied(from: number, until: number): void {
    if (from <= this.#until) {
      this.#until = Math.max(this.#until, until)
    }
    for (const rumour of this.#rumours.values()) {
      rumour.cleared ||= rumour.born >= from && rumour.born <= until
    }
  }

  /** Takes a link's word, if that begins where ours ends. */
  follow(link: Link): void {
    if (link.isSettled && (this.#trusting || link.followedSince <= this.#until)) {
      this.#until = Math.max(this.#until, link.heardAt)
      this.#trusting = false
    }
  }

  tick(): void {
    const links = this.#env.links().filter((link) => link.isSettled)
    this.#followLinks(links)
    const { timeout } = this.#env
    for (const [key, { source, seq, born, at, cleared }] of this.#rumours) {
      const progress = this.#env.progress(source, seq)
      if (cleared || progress === 'had' || born < this.#owedSince) {
        if (now() > at + 2 * timeout) {
          this.#rumours.delete(key)
        }
      } else if (progress === 'unknown' && links.length > 0 && !this.#mayBeHelped(born, at) && now() > born + 6 * timeout) {
        this.#admit() // It has had long enough: a Notice overtakes payloads, and by far where links are full.
      }
    }
  }

  #followLinks(links: Link[]): void {
    for (const link of links.toSorted((a, b) => a.followedSince - b.followedSince)) {
      this.follow(link)
    }
    const earliest = Math.min(...links.map((link) => link.followedSince))
    if (links.length === 0 || earliest <= this.#until) {
      this.#outageNoticedAt = undefined
    } else if (!this.#mayBeHelped(this.#until, (this.#outageNoticedAt ??= now()))) {
      this.#admit()
      this.#until = earliest
      this.#outageNoticedAt = undefined
    }
  }

  #mayBeHelped(heard: number, noticedAt: number): boolean {
    const env = this.#env
    const asking = now() < noticedAt + env.timeout && (env.askFurther() || env.links().some((link) => !link.isSettled))
    return env.askKeeper(heard, noticedAt) || asking || now() < noticedAt + grace
  }

  #admit(): void {
    this.#owedSince = now()
    this.#env.doubt()
  }

  #suspects(): Rumour[] {
    return [...this.#rumours.values()].filter(
      ({ source, seq, born, cleared }) => !cleared && born >= this.#owedSince && this.#env.progress(source, seq) !== 'had',
    )
  }
}
