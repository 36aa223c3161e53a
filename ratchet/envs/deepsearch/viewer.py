"""Fetches a page that the policy names. The address is untrusted, so it may reach only the public internet."""

import asyncio
import html
import re
import socket
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

import httpx

MOST_REDIRECTS = 5
_NAT64 = IPv6Network("64:ff9b::/96")


class PageError(Exception):
    """A page cannot be shown. The agent reads the message, and it is no fault of the environment."""


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        # An IPv6 address can carry an IPv4 one, which a gateway would then reach.
        carried = IPv4Address(address.packed[-4:]) if address in _NAT64 else address.ipv4_mapped or address.sixtofour
        if carried:
            return is_public(carried)
        if address.is_site_local:
            return False
    return address.is_global and not (address.is_multicast or address.is_reserved)


@dataclass(frozen=True)
class PageViewer:
    timeout_seconds: float
    """Time limit for viewing one page, redirects included."""
    max_bytes: int
    allowed_networks: Sequence[IPv4Network | IPv6Network] = ()

    def view(self, url: str) -> tuple[str, str]:
        """Fetch a page, and return its title and its text."""
        try:
            # asyncio.run would not do, since it waits for a name look-up that has outlasted the time limit.
            with closing(asyncio.new_event_loop()) as loop:
                try:
                    return loop.run_until_complete(asyncio.wait_for(self._follow(url), self.timeout_seconds))
                finally:
                    loop.run_until_complete(loop.shutdown_asyncgens())
        except TimeoutError as error:
            raise PageError("it took too long") from error
        except (httpx.InvalidURL, ValueError, OverflowError) as error:
            raise PageError("that is not a web address") from error
        except LookupError as error:
            raise PageError("its text cannot be decoded") from error
        except (httpx.HTTPError, OSError) as error:
            raise PageError("its server cannot be reached") from error

    async def _follow(self, address: str) -> tuple[str, str]:
        url = httpx.URL(address)
        for _ in range(MOST_REDIRECTS + 1):
            # The request goes to the very address that was checked, so a second look-up cannot swap it.
            checked = url.copy_with(host=await self._permitted_address(url), userinfo=b"")
            headers = {"Host": url.netloc.decode(), "Accept-Encoding": "identity"}
            # A proxy would look the name up again. Each hop has its own client, so no connection is reused.
            async with (
                httpx.AsyncClient(transport=httpx.AsyncHTTPTransport(), timeout=None) as client,
                client.stream(
                    "GET", checked, headers=headers, extensions={"sni_hostname": url.raw_host.decode()}
                ) as page,
            ):
                if not page.has_redirect_location:
                    return await self._read(page)
                url = url.join(page.headers["location"])
        raise PageError("it redirects too often")

    async def _permitted_address(self, url: httpx.URL) -> str:
        if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
            raise PageError("only http and https addresses can be viewed")
        found = await asyncio.get_running_loop().getaddrinfo(url.raw_host.decode(), None, type=socket.SOCK_STREAM)
        addresses = [ip_address(entry[4][0]) for entry in found]
        for address in addresses:
            if not is_public(address) and not any(address in network for network in self.allowed_networks):
                raise PageError("its address is private")
        return str(addresses[0])

    async def _read(self, page: httpx.Response) -> tuple[str, str]:
        kind = page.headers.get("content-type", "text/html").lower()
        if not page.is_success:
            raise PageError(f"its server answered {page.status_code}")
        # A compressed body could unpack to any size.
        if page.headers.get("content-encoding", "identity") != "identity" or not any(
            readable in kind for readable in ("text/", "xml", "json")
        ):
            raise PageError("it is not plain text or HTML")
        body = bytearray()
        async for chunk in page.aiter_raw():
            body += chunk
            if len(body) >= self.max_bytes:
                break
        text = body[: self.max_bytes].decode(page.encoding or "utf-8", errors="replace")
        return _html_text(text) if "html" in kind else ("", text)


def _html_text(page: str) -> tuple[str, str]:
    """Extract the title and the text in one pass. html.parser can take minutes over a page made to slow it."""
    words: dict[str, list[str]] = {"title": [], "body": [], "script": [], "style": []}
    inside = "body"
    for piece in re.split(r"(<[^<>]*>)", page):
        if not (piece.startswith("<") and piece.endswith(">")):
            words[inside] += html.unescape(piece).split()
        elif tag := re.match(r"<(/?)(title|script|style)\b", piece.lower()):
            if inside == "body" and not tag[1]:
                inside = tag[2]
            elif tag[1] and tag[2] == inside:
                inside = "body"
    return " ".join(words["title"]), " ".join(words["body"])
