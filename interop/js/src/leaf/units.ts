// Times and random numbers in the units of the wire.
import { randomBytes } from 'node:crypto'

export const second = 1_000_000_000n

/** Nanoseconds on a clock that is never set. */
export function now(): bigint {
  return process.hrtime.bigint()
}

export function nanoseconds(milliseconds: number): bigint {
  return BigInt(milliseconds) * 1_000_000n
}

export function unixTime(): bigint {
  return nanoseconds(Date.now())
}

/** A random instance, link or epoch, which is never 0. */
export function randomId(): bigint {
  return randomBytes(8).readBigUInt64BE() | 1n
}
