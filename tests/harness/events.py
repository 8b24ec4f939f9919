"""Processors' events as their own packages sign them, and a shop's endpoint that can misbehave."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import stripe
from Adyen.util import generate_notification_sig
from standardwebhooks import Webhook

from tests.harness.processes import free_port

STRIPE_SECRET = "whsec_of_stripe"
ADYEN_KEY = "44782DEF547AAA06C910C43932B1EB0C71FC68D9D0C057550C48EC2ACF6BA056"
WEBHOOK_SECRET = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"


def stripe_event(type, id, created=None, livemode=True, **fields):
    subject = {"id": id, "created": int(created or time.time()), "charge": None, "metadata": {}, **fields}
    return {
        "id": "evt_1",
        "type": type,
        "created": int(time.time()),
        "livemode": livemode,
        "data": {"object": subject},
    }


def dispute(id, reason="fraudulent", status="needs_response", type="created", brand="visa", **fields):
    card = {"type": "card", "card": {"brand": brand}}
    return stripe_event(
        f"charge.dispute.{type}", id, reason=reason, status=status, payment_method_details=card, **fields
    )


def signed_by_stripe(event, secret=STRIPE_SECRET, at=None):
    """The body and the headers."""
    body = json.dumps(event, indent=2, ensure_ascii=False)
    return body.encode(), {
        "Stripe-Signature": stripe.WebhookSignature.generate_signature_header(body, secret, at)
    }


def adyen_item(code, reference, payment, reason=None, key=ADYEN_KEY, **fields):
    item = {
        "eventCode": code,
        "eventDate": "2026-01-02T03:04:05+01:00",
        "pspReference": reference,
        "originalReference": payment,
        "merchantAccountCode": "Shop",
        "merchantReference": "",
        "amount": {"value": 1000, "currency": "EUR"},
        "paymentMethod": "mc",
        "success": "true",
        **fields,
    }
    more = {"hmacSignature": generate_notification_sig(item, key).decode()}
    return {
        "NotificationRequestItem": item
        | {"additionalData": more | ({"chargebackReasonCode": reason} if reason else {})}
    }


def from_adyen(*items, live="true"):
    return json.dumps({"live": live, "notificationItems": items}).encode(), {}


def deliver(shop, processor, request):
    """Returns the status."""
    body, headers = request
    url = f"http://127.0.0.1:{shop.gateway.gateway_port}/v1/{processor}"
    return httpx2.post(url, content=body, headers=headers, trust_env=False, timeout=30).status_code


class Endpoint:
    """`answer` gives the status and the headers for each request. It keeps those that it took."""

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/hook"
        self.answer = lambda: (200, {})
        self.tried = []
        self.taken = []

    def __enter__(self):
        endpoint = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = (
                    self.path,
                    dict(self.headers),
                    self.rfile.read(int(self.headers["Content-Length"])),
                )
                endpoint.tried.append(request)
                status, headers = endpoint.answer()
                if status == 200:
                    endpoint.taken.append(request)
                self.send_response(status)
                for name, value in (headers | {"Content-Length": "2"}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(b"{}")

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 64

            def handle_error(self, *_):
                """A sender that is killed leaves in mid-request."""

        self._server = Server(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def events(self):
        """By their ids, in the order of their first arrival. `standardwebhooks` verifies each."""
        events = {}
        for _, headers, body in list(self.taken):
            event = Webhook(WEBHOOK_SECRET).verify(body, headers)
            assert events.setdefault(headers["webhook-id"], event) == event
        return events
