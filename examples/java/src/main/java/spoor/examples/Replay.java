package spoor.examples;

import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import java.util.Map;

/** Prints a stream from OFFSET on, and then waits for more. Reading removes nothing. */
public final class Replay {
  private Replay() {}

  /** Takes OFFSET. */
  public static void main(String[] args) throws Exception {
    if (args.length != 1) {
      throw new IllegalArgumentException("usage: Replay OFFSET");
    }
    try (Connection connection = Broker.connect()) {
      Channel channel = connection.createChannel();
      Map<String, Object> stream = Map.of("x-queue-type", "stream", "x-max-age", "7D");
      channel.queueDeclare("orders.history", true, false, false, stream);
      channel.basicQos(100);
      Broker.consume(
          channel,
          "orders.history",
          Map.of("x-stream-offset", Long.parseLong(args[0])),
          (tag, order) -> {
            // To resume later, store this offset with the result of the work, and ask for the next.
            Object offset = order.getProperties().getHeaders().get("x-stream-offset");
            System.out.println(offset + " " + order.getProperties().getMessageId());
            // On a stream, an ack only makes room for the next delivery.
            channel.basicAck(order.getEnvelope().getDeliveryTag(), false);
          });
    }
  }
}
