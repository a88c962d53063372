"""An extender that passes every node, on the same HTTP stack as fabricfit: the cost of asking."""

import sys

import orjson
import uvicorn
from fastapi import FastAPI, Request, Response

app = FastAPI()


@app.post("/filter")
async def pass_everything(request: Request) -> Response:
    names = orjson.loads(await request.body())["NodeNames"]
    return Response(orjson.dumps({"NodeNames": names}), media_type="application/json")


@app.get("/readyz")
async def ready() -> str:
    return "ok"


if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[1]), log_level="warning", timeout_keep_alive=120)
