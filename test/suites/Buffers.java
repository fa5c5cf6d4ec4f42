import java.nio.ByteBuffer;
import java.util.Random;
import java.util.stream.IntStream;
import java.util.zip.CRC32;
import java.util.zip.Deflater;

/** Direct buffers and zlib both use malloc, from threads that come and go. */
public class Buffers {
  static long work(int seed) {
    Random random = new Random(seed);
    byte[] bytes = new byte[1 + random.nextInt(1 << random.nextInt(24))];
    random.nextBytes(bytes);
    Deflater deflater = new Deflater(0);
    deflater.setInput(ByteBuffer.allocateDirect(bytes.length).put(bytes).flip());
    deflater.finish();
    ByteBuffer packed = ByteBuffer.allocateDirect(2 * bytes.length + 100);
    deflater.deflate(packed);
    deflater.end();
    CRC32 sum = new CRC32();
    sum.update(packed.flip());
    if (seed % 50 == 0) System.gc();
    return sum.getValue();
  }

  public static void main(String[] arguments) throws Exception {
    System.out.println(IntStream.range(0, 400).parallel().mapToLong(Buffers::work).sum());
    System.out.println(new ProcessBuilder("true").start().waitFor());
  }
}
