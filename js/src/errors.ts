/** No member has confirmed some of our messages. They may have arrived all the same. */
export class UndeliveredError extends Error {
  override readonly name = 'UndeliveredError'
  readonly count: number

  constructor(topic: string, count: number, why: string, options?: ErrorOptions) {
    super(`${count} of the messages published on ${JSON.stringify(topic)} ${count === 1 ? 'is' : 'are'} unconfirmed: ${why}`, options)
    this.count = count
  }
}

/** The topic has been left, or the node is not running. */
export class ClosedError extends Error {
  override readonly name = 'ClosedError'
}

/** A cursor is damaged, of another topic, or of a later release. */
export class CursorError extends Error {
  override readonly name = 'CursorError'
}

export function asError(cause: unknown): Error {
  if (cause instanceof Error) {
    return cause
  }
  // A browser's WebSocket fails with a bare event.
  return new Error(cause instanceof Event ? 'the connection failed' : String(cause), { cause })
}

export function checkInteger(what: string, value: number, least: number, most: number): number {
  if (!Number.isInteger(value) || value < least || value > most) {
    throw new RangeError(`${what} must be a whole number from ${least} to ${most}, not ${String(value)}`)
  }
  return value
}
