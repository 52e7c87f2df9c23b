package spoor.examples;

import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.DeliverCallback;
import java.io.IOException;
import java.net.URISyntaxException;
import java.security.GeneralSecurityException;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeoutException;
import javax.net.ssl.SSLContext;

/** Helpers that the examples share. */
final class Broker {
  private Broker() {}

  static Connection connect()
      throws IOException, TimeoutException, URISyntaxException, GeneralSecurityException {
    String url = System.getenv().getOrDefault("SPOOR_URL", "amqp://guest:guest@127.0.0.1:5672/");
    ConnectionFactory factory = new ConnectionFactory();
    if (url.startsWith("amqps:")) {
      factory.useSslProtocol(SSLContext.getDefault());
      factory.enableHostnameVerification();
    }
    factory.setUri(url);
    // To this client, a URL that ends in a slash names a virtual host with an empty name.
    if (factory.getVirtualHost().isEmpty()) {
      factory.setVirtualHost("/");
    }
    // The client's own recovery resends nothing, so the examples see each failure themselves.
    factory.setAutomaticRecoveryEnabled(false);
    return factory.newConnection();
  }

  /** Consumes with manual acks, and throws once the handler fails or the queue is unreachable. */
  static void consume(
      Channel channel, String queue, Map<String, Object> arguments, DeliverCallback handler)
      throws IOException {
    CompletableFuture<String> end = new CompletableFuture<>();
    boolean autoAck = false;
    channel.basicConsume(
        queue,
        autoAck,
        arguments,
        handler,
        tag -> end.complete("the queue is gone"),
        (tag, cause) -> end.complete(cause.getMessage()));
    throw new IOException(end.join());
  }
}
