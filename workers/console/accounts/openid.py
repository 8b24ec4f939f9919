"""Signing in through an OpenID Connect provider. It says who someone is, and an admin gives the role."""

import logging
from json import JSONDecodeError
from typing import Any, NamedTuple

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth
from fastapi import Request, Response
from joserfc.errors import JoseError
from sqlalchemy import Connection

from streamcs.errors import InputError

from ...settings import WorkerSettings
from . import people

_log = logging.getLogger(__name__)
logging.getLogger("httpx2").setLevel(logging.WARNING)  # it would log each request
_CLAIMS_OF_A_VERIFIED_EMAIL = ("email_verified", "xms_edov")  # the second is Microsoft Entra's
_NO_ANSWER = "The sign-in provider does not answer as one should. Try again soon."
_BAD_ANSWERS = (httpx2.HTTPError, JSONDecodeError, UnicodeDecodeError)


class Identity(NamedTuple):
    subject: str  # which the provider never gives to another
    email: str
    is_email_verified: bool


class Provider:
    """The authorization code flow, with PKCE. Authlib checks the state, the nonce and the signature."""

    def __init__(self, settings: WorkerSettings) -> None:
        issuer = (settings.oidc_issuer or "").rstrip("/")
        self._client = OAuth().register(
            "provider",
            client_id=settings.oidc_client_id,
            client_secret=settings.oidc_client_secret,
            server_metadata_url=f"{issuer}/.well-known/openid-configuration",
            client_kwargs={"scope": "openid email", "code_challenge_method": "S256"},
        )

    async def send_to_sign_in(self, request: Request, return_url: str) -> Response:
        try:
            await self._read_its_description()
            response: Response = await self._client.authorize_redirect(request, return_url)
        except _BAD_ANSWERS:
            raise InputError(_NO_ANSWER) from None
        return response

    async def identity_in(self, request: Request) -> Identity:
        """From the request with which the provider has sent someone back."""
        try:
            await self._read_its_description()
            token = await self._client.authorize_access_token(request)
            claims = token["userinfo"]
            if "email" not in claims or claims.keys().isdisjoint(_CLAIMS_OF_A_VERIFIED_EMAIL):
                claims = {**await self._more_claims(token), **claims}
        except _BAD_ANSWERS:
            raise InputError(_NO_ANSWER) from None
        except (AuthlibBaseError, JoseError, KeyError) as error:
            _log.warning("A sign-in through the provider failed: %s.", type(error).__name__)
            raise InputError("The provider did not confirm who you are. Try again.") from None
        is_verified = any(
            claims.get(name) in (True, "true", "True", "1") for name in _CLAIMS_OF_A_VERIFIED_EMAIL
        )
        return Identity(claims["sub"], claims.get("email", ""), is_verified)

    async def _read_its_description(self) -> None:
        description = await self._client.load_server_metadata()
        if "{" in description.get("issuer", ""):
            raise InputError(
                "oidc_issuer stands for every tenant of the provider. Set it to your own tenant's."
            )
        methods = description.get("token_endpoint_auth_methods_supported") or ()
        if "client_secret_post" in methods and "client_secret_basic" not in methods:
            self._client.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"

    async def _more_claims(self, token: Any) -> Any:
        """Okta and others give some only when asked. They count if of the same person and address."""
        if not self._client.server_metadata.get("userinfo_endpoint"):
            return {}
        more = await self._client.userinfo(token=token)
        claims = token["userinfo"]
        return (
            more
            if all(more.get(name) == claims.get(name, more.get(name)) for name in ("sub", "email"))
            else {}
        )


def person_for(connection: Connection, identity: Identity) -> str:
    """The name of the person whom an admin added under this email address.

    The first sign-in ties the two together, so that a later owner of the address is not let in.
    """
    if not identity.is_email_verified:  # at some providers anyone can give themselves any address
        raise InputError("The provider does not say that it has verified your email address.")
    person = people.find(connection, identity.email)
    if not person or person.is_disabled or person.openid_subject not in (None, identity.subject):
        raise InputError(f"{identity.email} has no access here. Ask an admin to add it.")
    people.link_to_openid(connection, person.name, identity.subject)
    return person.name
