"""The JSON Web Tokens that CDS Hooks clients sign. Keys come from the settings, and never from a token's `jku`."""

import jwt

from app.errors import Unauthorized, Unavailable
from app.site import Site
from app.store.keys import Key
from app.timeline.clock import HOUR, SECOND, now

_ALGORITHMS = ["ES384", "RS384", "ES256", "RS256", "ES512", "RS512", "PS256", "PS384", "PS512"]
_LEEWAY = 60 * SECOND


def client_of(site: Site, token: str, path: str) -> Key:
    settings = site.interfaces.current().cds_hooks
    try:
        header, issuer = (
            jwt.get_unverified_header(token),
            jwt.decode(token, options={"verify_signature": False}).get("iss"),
        )
        client = next((one for one in settings.clients if one.issuer == issuer), None) if settings else None
        if not (settings and client):
            raise Unauthorized("The token's issuer is not among `cds_hooks.clients`.")
        try:
            keys = jwt.PyJWKSet.from_json(site.interfaces.beside(client.keys).read_text()).keys
        except (OSError, ValueError, AttributeError, jwt.PyJWTError):
            raise Unavailable("This issuer's `keys` file is missing, or is no JSON Web Key Set.") from None
        if not (key := next((one for one in keys if one.key_id and one.key_id == header.get("kid")), None)):
            raise Unauthorized("The token's `kid` is not among its issuer's keys.")
        if (algorithm := header.get("alg")) not in _ALGORITHMS:
            raise Unauthorized(f"The token's `alg` must be one of {', '.join(_ALGORITHMS)}.")
        claims = jwt.decode(
            token,
            jwt.Key.load(key.key, str(algorithm)),
            audience=f"{str(settings.base_url).rstrip('/')}{path}",
            leeway=_LEEWAY / SECOND,
            options={"require": ["iss", "aud", "exp", "iat", "jti"]},
        )
    except (jwt.PyJWTError, TypeError) as error:
        raise Unauthorized(f"The token was refused: {type(error).__name__}.") from None
    if (expires_at := int(claims["exp"]) * SECOND) > now() + HOUR + _LEEWAY:
        raise Unauthorized("A token may last at most an hour.")
    if not site.store.advice.spend_token(client.issuer, ascii(claims["jti"])[:200], expires_at + _LEEWAY):
        raise Unauthorized("The token has been used before.")
    return Key(f"cds/{client.issuer}", ["read"])
