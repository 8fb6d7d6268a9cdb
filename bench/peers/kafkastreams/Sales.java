import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.KTable;

/**
 * Keeps the number of orders and their revenue for each country, with exactly-once processing.
 *
 * <p>The arguments are the broker, a folder for state, the commit interval in milliseconds, and "keyed" if a message
 * replaces the earlier one with its key, or "events" if each one counts. The program prints the time from the first
 * message until the result for the country ZZ, which only the last message has.
 */
public class Sales {
    record Sale(String country, long orders, double revenue) {
        Sale plus(Sale other) { return new Sale(country, orders + other.orders, revenue + other.revenue); }
        Sale minus(Sale other) { return new Sale(country, orders - other.orders, revenue - other.revenue); }

        byte[] encode() {
            return ByteBuffer.allocate(18).putLong(orders).putDouble(revenue).put(country.getBytes()).array();
        }

        static Sale decode(byte[] bytes) {
            var buffer = ByteBuffer.wrap(bytes);
            return new Sale(new String(bytes, 16, 2), buffer.getLong(), buffer.getDouble());
        }
    }

    static final JsonFactory JSON = new JsonFactory();
    static volatile long began;

    /** Reads only the three fields that the aggregate needs, without building a tree. */
    static Sale parse(byte[] json) {
        if (began == 0) {
            began = System.nanoTime();
        }
        String country = "";
        double revenue = 1;
        try (JsonParser parser = JSON.createParser(json)) {
            parser.nextToken();
            for (String name; (name = parser.nextFieldName()) != null; ) {
                parser.nextToken();
                switch (name) {
                    case "country" -> country = parser.getText();
                    case "quantity", "price" -> revenue *= parser.getValueAsDouble();
                    default -> { }
                }
            }
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
        return new Sale(country, 1, revenue);
    }

    public static class SaleSerde extends Serdes.WrapperSerde<Sale> {
        public SaleSerde() {
            super((topic, sale) -> sale == null ? null : sale.encode(),
                (topic, bytes) -> bytes == null ? null : Sale.decode(bytes));
        }
    }

    public static void main(String[] args) {
        var settings = new Properties();
        settings.put("application.id", "sales-" + args[3]);
        settings.put("bootstrap.servers", args[0]);
        settings.put("state.dir", args[1]);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("commit.interval.ms", args[2]);
        settings.put("statestore.cache.max.bytes", 256 << 20);
        settings.put("num.stream.threads", 2);
        settings.put("producer.batch.size", 256 << 10);
        settings.put("consumer.max.poll.records", 10_000);
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", SaleSerde.class);

        var builder = new StreamsBuilder();
        Serde<byte[]> bytes = Serdes.ByteArray();
        var sales = builder.stream("orders", Consumed.with(Serdes.String(), bytes))
            .mapValues(Sales::parse);
        KTable<String, Sale> totals = args[3].equals("keyed")
            ? sales.toTable().groupBy((id, sale) -> KeyValue.pair(sale.country(), sale)).reduce(Sale::plus, Sale::minus)
            : sales.groupBy((id, sale) -> sale.country()).reduce(Sale::plus);
        totals.toStream().peek((country, total) -> {
            if (country.equals("ZZ")) {
                System.out.println("done after " + (System.nanoTime() - began) + "ns end");
            }
        }).to("sales");
        new KafkaStreams(builder.build(), settings).start();
        System.out.println("aggregating");
    }
}
