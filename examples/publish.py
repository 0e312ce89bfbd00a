"""Publishes one event with nothing but an AMQP client: python3 publish.py acme/news "Hello" """

import json
import os
import sys

import pika

room, text = sys.argv[1:3]
exchange = os.environ.get("AMQP_EXCHANGE", "warren")

with pika.BlockingConnection(pika.URLParameters(os.environ["AMQP_URL"])) as connection:
    channel = connection.channel()
    channel.confirm_delivery()
    channel.basic_publish(
        exchange="",
        routing_key=f"{exchange}.ingest",
        body=json.dumps({"rooms": [room], "event": "message", "data": {"text": text}}),
        properties=pika.BasicProperties(delivery_mode=2),  # Persistent.
        mandatory=True,  # Raises if no gateway has declared the queue yet.
    )
