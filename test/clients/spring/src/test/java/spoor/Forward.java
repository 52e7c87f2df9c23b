package spoor;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.rabbitmq.client.AMQP;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.Delivery;
import java.util.Objects;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;

/** The forwarder of fieldtypes_test.go, with the plain Java client: Forward QUEUE COUNT. */
final class Forward {
  private Forward() {}

  public static void main(String[] args) throws Exception {
    var factory = new ConnectionFactory();
    factory.setUri(System.getenv("AMQP_URL"));
    // To this client alone, a URL that ends in a slash names the empty virtual host.
    if (factory.getVirtualHost().isEmpty()) {
      factory.setVirtualHost("/");
    }
    try (var connection = factory.newConnection()) {
      var channel = connection.createChannel();
      var received = new LinkedBlockingQueue<Delivery>();
      channel.confirmSelect();
      channel.basicConsume(args[0], true, (tag, delivery) -> received.add(delivery), tag -> {});
      for (int left = Integer.parseInt(args[1]); left > 0; left--) {
        var delivery =
            Objects.requireNonNull(received.poll(1, TimeUnit.MINUTES), "messages are missing");
        var hop = new String(delivery.getBody(), UTF_8).split(" ", 2);
        var headers = delivery.getProperties().getHeaders();
        var properties = new AMQP.BasicProperties.Builder().headers(headers).build();
        channel.basicPublish("", hop[0], properties, hop[1].getBytes(UTF_8));
      }
      channel.waitForConfirmsOrDie();
    }
  }
}
