import { bytesToHex, concatBytes, randomBytes } from '@noble/hashes/utils.js'

export { bytesToHex as hex, concatBytes as concat }

export function utf8(text: string): Uint8Array {
  return new TextEncoder().encode(text)
}

export function compareBytes(a: Uint8Array, b: Uint8Array): number {
  const i = a.findIndex((byte, i) => byte !== b[i])
  return i < 0 ? a.length - b.length : (a[i] ?? 0) - (b[i] ?? -1)
}

export function sameBytes(a: Uint8Array, b: Uint8Array): boolean {
  return a.length === b.length && compareBytes(a, b) === 0
}

/** A Buffer's slice is a view, which would keep its whole chunk alive. */
export function copy(bytes: Uint8Array): Uint8Array {
  return new Uint8Array(bytes)
}

export function viewOf(bytes: Uint8Array): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length)
}

export function bigEndian(length: number, value: number | bigint): Uint8Array {
  const bytes = new Uint8Array(8)
  viewOf(bytes).setBigUint64(0, BigInt(value))
  return bytes.subarray(8 - length)
}

/** Returns up to 255 bytes behind their length. */
export function prefixed(bytes: Uint8Array): Uint8Array {
  return concatBytes(Uint8Array.of(bytes.length), bytes)
}

/** A random instance, link or epoch, which is never 0. */
export function randomId(): bigint {
  return viewOf(randomBytes(8)).getBigUint64(0) || 1n
}
