"""The application under a middleware that only passes each request on, to show what having one costs."""

from denserve.asgi import app


class PassOn:
    def __init__(self, app):
        self.app = app

    async def __call__(self, scope, receive, send):
        await self.app(scope, receive, send)


app.add_middleware(PassOn)
