package spoor.examples;

import com.rabbitmq.client.AMQP.BasicProperties;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ShutdownSignalException;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicBoolean;

/** Sends COUNT orders, and resends the unconfirmed ones after a failure. */
public final class Publish {
  private static final int BATCH_SIZE = 100;
  private static final int ATTEMPTS = 10;
  private static final int PERSISTENT = 2;
  // This must outlast all the attempts: within it, the queue drops a message with a known id.
  private static final int WINDOW_MS = 3_600_000;

  private Publish() {}

  /** Takes COUNT. */
  public static void main(String[] args) throws Exception {
    if (args.length != 1) {
      throw new IllegalArgumentException("usage: Publish COUNT");
    }
    int count = Integer.parseInt(args[0]);
    // An id comes from the order and not from the attempt, so a resent order has the same one.
    List<String> pending = new ArrayList<>();
    for (int n = 1; n <= count; n++) {
      pending.add("order-" + n);
    }
    for (int attempt = 1; attempt <= ATTEMPTS; attempt++) {
      try {
        send(pending);
        System.out.println("confirmed " + count);
        return;
      } catch (IOException | TimeoutException | ShutdownSignalException e) {
        System.err.println(pending.size() + " unconfirmed: " + e);
        Thread.sleep(1000);
      }
    }
    throw new IOException("giving up");
  }

  /** Publishes over one connection, and leaves in the list the ids that are still unconfirmed. */
  private static void send(List<String> pending) throws Exception {
    Connection connection = Broker.connect();
    try {
      Channel channel = connection.createChannel();
      channel.queueDeclare(
          "orders", true, false, false, Map.of("x-deduplication-window", WINDOW_MS));
      channel.confirmSelect();
      AtomicBoolean returned = new AtomicBoolean();
      channel.addReturnListener(message -> returned.set(true));
      while (!pending.isEmpty()) {
        // All are published before the wait, so that they share a sync of the disk.
        List<String> batch = pending.subList(0, Math.min(BATCH_SIZE, pending.size()));
        for (String id : batch) {
          publish(channel, id);
        }
        // An unroutable message is confirmed too, after its return.
        if (!channel.waitForConfirms(30_000) || returned.get()) {
          throw new IOException("a message was refused, or no queue took it");
        }
        batch.clear();
      }
    } finally {
      // A broker that blocks publishers does not answer a close either.
      connection.abort(5000);
    }
  }

  private static void publish(Channel channel, String id) throws IOException {
    BasicProperties properties =
        new BasicProperties.Builder().messageId(id).deliveryMode(PERSISTENT).build();
    byte[] body = ("details of " + id).getBytes(StandardCharsets.UTF_8);
    boolean mandatory = true;
    channel.basicPublish("", "orders", mandatory, properties, body);
  }
}
