"""python-hl7's own MLLP server: it parses each message, acknowledges it and stores nothing."""

import asyncio
import sys
from contextlib import suppress

from hl7.mllp import start_hl7_server


async def acknowledge(reader, writer):
    with suppress(asyncio.IncompleteReadError):
        while True:
            writer.writemessage((await reader.readmessage()).create_ack())
            await writer.drain()


async def serve(port):
    async with await start_hl7_server(acknowledge, "127.0.0.1", port, encoding="utf-8") as server:
        await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
