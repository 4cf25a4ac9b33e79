// Math.min and Math.max take no bigint.

export function least(a: bigint, b: bigint): bigint {
  return a < b ? a : b
}

export function most(a: bigint, b: bigint): bigint {
  return a > b ? a : b
}

export type Span = [first: bigint, last: bigint]
