import io.lettuce.core.ClientOptions;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisCommandExecutionException;
import io.lettuce.core.RedisException;
import io.lettuce.core.RedisURI;
import io.lettuce.core.SocketOptions;
import io.lettuce.core.SocketOptions.KeepAliveOptions;
import io.lettuce.core.SocketOptions.TcpUserTimeoutOptions;
import io.lettuce.core.pubsub.RedisPubSubAdapter;
import java.time.Duration;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Supplier;

/** An application that uses Lettuce. */
final class Lettuce {
  private static final Duration PAUSE = Duration.ofMillis(100);
  private static final Duration SECOND = Duration.ofSeconds(1);

  private static final SocketOptions TUNED = SocketOptions.builder()
      .connectTimeout(Duration.ofSeconds(2))
      .keepAlive(KeepAliveOptions.builder().enable().idle(SECOND).interval(SECOND).build())
      .tcpUserTimeout(TcpUserTimeoutOptions.builder().enable().tcpUserTimeout(Duration.ofMillis(2500)).build())
      .build();

  public static void main(String[] args) {
    String host = args[0], settings = args[1], key = args[2];
    RedisClient client = RedisClient.create(RedisURI.create(host, 6379));
    if (settings.equals("tuned")) {
      client.setOptions(ClientOptions.builder().socketOptions(TUNED).build());
    }

    var subscriber = client.connectPubSub();
    subscriber.addListener(new RedisPubSubAdapter<String, String>() {
      @Override
      public void message(String channel, String message) {
        System.out.println("subscriber ok");
      }
    });
    subscriber.sync().subscribe("news");

    var commands = client.connect().sync();
    var blocking = client.connect().sync();
    new Thread(() -> repeat("commands", PAUSE, () -> commands.incr(key + ":count"))).start();
    repeat("blocking", Duration.ZERO, () -> blocking.blpop(1, key));
  }

  /** A step that gives nothing has only waited. */
  private static void repeat(String role, Duration pause, Supplier<Object> step) {
    while (true) {
      try {
        if (step.get() != null) {
          System.out.println(role + " ok");
        }
        LockSupport.parkNanos(pause.toNanos());
      } catch (RedisException error) {
        String kind = error instanceof RedisCommandExecutionException ? " reply " : " error ";
        System.out.println(role + kind + error);
        LockSupport.parkNanos(PAUSE.toNanos());
      }
    }
  }
}
