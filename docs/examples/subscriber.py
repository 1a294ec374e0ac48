import json
import sys

from paho.mqtt import subscribe


def show(client, userdata, message):
    visit = json.loads(message.payload)
    print(visit["trap"], visit["id"], visit["revision"], visit["state"], visit["taxon"], flush=True)


subscribe.callback(show, "mothtrap/+/visit", qos=1, hostname=sys.argv[1], port=int(sys.argv[2]))
