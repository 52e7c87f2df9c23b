package spoor.examples;

import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.Delivery;
import java.io.IOException;
import java.net.URI;
import java.net.URLEncoder;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletionException;

/** Posts each message to URL. The broker retries failures, and finally dead-letters them. */
public final class Retry {
  // A message waits 0.5 s, 1 s and 1.5 s between its four deliveries, then goes to webhooks.dead.
  private static final Map<String, Object> ARGUMENTS =
      Map.of(
          "x-delayed-retry-type", "all",
          "x-delayed-retry-min", 500,
          "x-delivery-limit", 3,
          "x-dead-letter-exchange", "",
          "x-dead-letter-routing-key", "webhooks.dead");
  private static final HttpClient CLIENT = HttpClient.newHttpClient();
  private static final int NO_RESPONSE = 0;

  private Retry() {}

  /** Takes URL. */
  public static void main(String[] args) throws Exception {
    if (args.length != 1) {
      throw new IllegalArgumentException("usage: Retry URL");
    }
    URI target = URI.create(args[0]);
    try (Connection connection = Broker.connect()) {
      Channel channel = connection.createChannel();
      channel.queueDeclare("webhooks.dead", true, false, false, Map.of());
      channel.queueDeclare("webhooks", true, false, false, ARGUMENTS);
      // If this process dies, each unacked message uses up a delivery, so prefetch only one.
      channel.basicQos(1);
      Broker.consume(channel, "webhooks", Map.of(), (tag, hook) -> handle(channel, target, hook));
    }
  }

  private static void handle(Channel channel, URI target, Delivery hook) throws IOException {
    long tag = hook.getEnvelope().getDeliveryTag();
    String id = Objects.requireNonNullElse(hook.getProperties().getMessageId(), "");
    int status = post(target, id, hook.getBody());
    if (status == NO_RESPONSE || status >= 500 || status == 408 || status == 429) {
      System.out.println("failed " + id);
      channel.basicReject(tag, true); // requeue, to try again later
    } else if (status >= 300) {
      System.out.println("refused " + id);
      channel.basicReject(tag, false); // dead-letter it now, since trying again cannot help
    } else {
      System.out.println("posted " + id);
      channel.basicAck(tag, false);
    }
  }

  private static int post(URI target, String id, byte[] body) {
    // A post that timed out may have arrived, so the receiver needs the id to detect a duplicate.
    HttpRequest request =
        HttpRequest.newBuilder(target)
            .header("Idempotency-Key", URLEncoder.encode(id, StandardCharsets.UTF_8))
            .timeout(Duration.ofSeconds(10))
            .POST(HttpRequest.BodyPublishers.ofByteArray(body))
            .build();
    try {
      return CLIENT.sendAsync(request, HttpResponse.BodyHandlers.discarding()).join().statusCode();
    } catch (CompletionException e) {
      System.err.println(e.getCause());
      return NO_RESPONSE;
    }
  }
}
