package spoor.examples;

import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.Delivery;
import java.io.IOException;
import java.nio.channels.FileChannel;
import java.nio.charset.StandardCharsets;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.MessageDigest;
import java.util.HexFormat;
import java.util.Map;

/** Keeps one receipt in DIR for each order, however often the order is delivered. */
public final class Consume {
  // The most orders that this consumer may have unacked.
  private static final int PREFETCH = 10;

  private final MessageDigest sha256;
  private final Path directory;

  private Consume(MessageDigest sha256, Path directory) {
    this.sha256 = sha256;
    this.directory = directory;
  }

  /** Takes DIR, and ends only with a failure. The broker then requeues all that is unacked. */
  public static void main(String[] args) throws Exception {
    if (args.length != 1) {
      throw new IllegalArgumentException("usage: Consume DIR");
    }
    Consume receipts = new Consume(MessageDigest.getInstance("SHA-256"), Path.of(args[0]));
    try (Connection connection = Broker.connect()) {
      Channel channel = connection.createChannel();
      channel.queueDeclare(
          "orders", true, false, false, Map.of("x-deduplication-window", 3_600_000));
      channel.basicQos(PREFETCH);
      Broker.consume(channel, "orders", Map.of(), (tag, order) -> receipts.handle(channel, order));
    }
  }

  private void handle(Channel channel, Delivery order) throws IOException {
    long tag = order.getEnvelope().getDeliveryTag();
    String id = order.getProperties().getMessageId();
    if (id == null || id.isEmpty()) {
      System.out.println("rejected an order without an id");
      channel.basicReject(tag, false);
      return;
    }
    // Deduplicate by id, not by isRedeliver: a replayed copy comes without that flag.
    System.out.println((book(id, order.getBody()) ? "booked " : "skipped ") + id);
    // The ack comes last. A crash before it repeats the delivery, which does no harm.
    channel.basicAck(tag, false);
  }

  /** Does the work and remembers the id in one step, as an insert with a unique key would. */
  private boolean book(String id, byte[] body) throws IOException {
    // The hash makes a safe file name of any id.
    String name = HexFormat.of().formatHex(sha256.digest(id.getBytes(StandardCharsets.UTF_8)));
    Path draft = Files.createTempFile(directory, ".draft", "");
    try {
      sync(Files.write(draft, body));
      // The link is atomic.
      Files.createLink(directory.resolve(name), draft);
      return true;
    } catch (FileAlreadyExistsException e) {
      return false;
    } finally {
      Files.delete(draft);
      sync(directory);
    }
  }

  private static void sync(Path path) throws IOException {
    try (FileChannel file = FileChannel.open(path)) {
      file.force(true);
    }
  }
}
