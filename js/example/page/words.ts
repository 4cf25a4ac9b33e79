// Turns IDs, payloads, gaps and errors into text for people.
import type { Gap } from 'js-libp2p-gossip'

/** As in gossip chat. It tells speakers apart, but only the whole ID proves who spoke. */
export function shortId(id: string): string {
  return id.slice(-8)
}

export function plural(count: number | bigint, noun: string): string {
  return `${count.toString()} ${noun}${Number(count) === 1 ? '' : 's'}`
}

/** Returns a payload as one line. Control characters and bytes that are not UTF-8 become U+FFFD. */
export function readable(payload: Uint8Array): string {
  return new TextDecoder().decode(payload).replace(/\r?\n/g, '↵').replace(/(?!\t)\p{Cc}/gu, '\ufffd')
}

export function describeGap({ from, count, reason }: Gap): string {
  const what = `${plural(count, 'message')} from ${from ? shortId(from.toString()) : 'several speakers'}`
  switch (reason) {
    case 'lagged':
      return `Missed ${what}: this page fell too far behind.`
    case 'expired':
      return `Missed ${what}: no member has a copy any more.`
    case 'rejected':
      return `Missed ${what}: too long for this page, or refused by a member.`
    case 'uncertain':
      return count === 0n ? 'Messages may be missing here: no member remembers that far back.' : `May have missed up to ${what}.`
  }
}

export function causeOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error)
}
