// Instants and durations are in milliseconds. Only the wire has nanoseconds.

/** A smaller disagreement between the two clocks is drift, not a sleep. */
const leastSleep = 1000

let skew: number | undefined
let slept = 0

/**
 * Returns the present on a clock that never goes back and that runs through a sleep. The platform's monotonic clock
 * may stop with the machine, which would make an outage look short. A wall clock that leaps ahead gives that away.
 */
export function now(): number {
  const monotonic = performance.now()
  const latest = Date.now() - monotonic
  skew ??= latest
  if (Math.abs(latest - skew) > leastSleep) {
    slept += Math.max(0, latest - skew)
    skew = latest
  }
  return monotonic + slept
}

export function wallAt(instant: number): number {
  return Date.now() - now() + instant
}

export function instantOf(wall: number): number {
  return now() - Date.now() + wall
}

export function toNanos(duration: number): bigint {
  return BigInt(Math.round(Math.max(0, duration) * 1000)) * 1000n
}

export function fromNanos(duration: bigint): number {
  return Number(duration) / 1e6
}

/** Returns the pause after a number of failures in a row, with jitter so that a crowd spreads out. */
export function backoff(failures: number, first: number, limit: number): number {
  return Math.min(first * 2 ** (failures - 1), limit) * (1 + Math.random() / 2)
}
