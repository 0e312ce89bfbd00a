<?php
// Publishes one event with nothing but an AMQP client: php publish.php acme/news "Hello"

require 'PhpAmqpLib/autoload.php'; // With Composer: vendor/autoload.php

use PhpAmqpLib\Connection\AMQPStreamConnection;
use PhpAmqpLib\Message\AMQPMessage;

[, $room, $text] = $argv;
$exchange = getenv('AMQP_EXCHANGE') ?: 'warren';
$url = array_map('rawurldecode', parse_url(getenv('AMQP_URL')));

$connection = new AMQPStreamConnection(
    $url['host'],
    $url['port'] ?? 5672,
    $url['user'] ?? 'guest',
    $url['pass'] ?? 'guest',
    substr($url['path'] ?? '/', 1) ?: '/',
);
$channel = $connection->channel();
$channel->confirm_select();
$channel->set_return_listener(fn () => throw new RuntimeException('No gateway has declared the ingest queue yet'));
$channel->set_nack_handler(fn () => throw new RuntimeException('The ingest queue is full'));

$event = ['rooms' => [$room], 'event' => 'message', 'data' => ['text' => $text]];
$message = new AMQPMessage(json_encode($event, JSON_THROW_ON_ERROR), ['delivery_mode' => 2]);
$channel->basic_publish($message, '', "$exchange.ingest", mandatory: true);
$channel->wait_for_pending_acks_returns(timeout: 5);
$connection->close();
