import static com.example.native_.my_kit.StridedBuffer.*;

import com.example.native_.my_kit.*;
import java.nio.*;
import java.nio.file.*;
import java.util.*;
import java.util.stream.*;

/** Calls two AARs as an app would. It prints a line for each case, which test_java.py judges. */
public class App {
    static final int W = 37, H = 17, ROW = 160;
    static byte[] noise;

    static ByteBuffer noise(int bytes) {
        ByteBuffer data = ByteBuffer.allocateDirect(bytes).order(ByteOrder.nativeOrder()).put(noise, 0, bytes);
        data.rewind();
        return data;
    }

    static String outcome(Runnable call) {
        try {
            call.run();
            return "returned";
        } catch (PipelineException error) {
            return "PipelineException " + error.code + " " + error.getMessage();
        } catch (RuntimeException error) {
            return error.getClass().getSimpleName() + " " + error.getMessage();
        }
    }

    static void refused(String name, Runnable call) {
        System.out.println(name + "=" + outcome(call));
    }

    /** Prints all of an output's bytes, those between its elements too. */
    static void pixels(String name, int size, java.util.function.Consumer<ByteBuffer> call) {
        ByteBuffer data = noise(size);
        call.accept(data);
        data.clear();
        byte[] bytes = new byte[size];
        data.get(bytes);
        System.out.println(name + "=" + Base64.getEncoder().encodeToString(bytes));
    }

    static void layouts() {
        StridedBuffer camera = plane(noise(ROW * (H - 1) + W).asReadOnlyBuffer(), W, H, ROW, 1);
        StridedBuffer chroma = plane(noise(ROW * (H - 1) + 2 * W - 1), W, H, ROW, 2);
        pixels("camera", W * H, out -> MyKit.brighten(camera, 200, planar(out, W, H)));
        pixels("chroma", ROW * H, out -> MyKit.brighten(chroma, 9, plane(out, W, H, ROW, 2)));
        pixels("in place", W * H, out -> MyKit.brighten(planar(out, W, H), 9, planar(out, W, H)));
        pixels("flipped", W * H, out -> MyKit.brighten(camera, 9, strided(out, new int[] {W, H}, new int[] {-1, -W})));
        pixels("window", 6, out -> MyKit.brighten(camera.withMins(-5, 10), 9, planar(out, 3, 2).withMins(0, 11)));
        pixels("cropped", W * H, out -> MyKit.brighten(camera, 9, planar(out, W, H).crop(0, 4, 20).crop(1, 1, 2)));
        pixels("bitmap", W * H, out -> MyKit.luma(rgba(noise(ROW * H), W, H, ROW).crop(2, 0, 3), planar(out, W, H)));
        pixels("rgb", W * H, out -> MyKit.luma(interleaved(noise(3 * W * H), W, H, 3), planar(out, W, H)));
        pixels("planar", W * H, out -> MyKit.luma(planar(noise(3 * W * H), W, H, 3), planar(out, W, H)));
        pixels("empty", 4, out -> MyKit.brighten(planar(noise(0), 0, H), 9, planar(out, 0, H)));
        pixels("two outputs", 2 * W * H, out -> {
            ByteBuffer odd = noise(1 + ROW * H);
            odd.position(1);
            StridedBuffer low = plane(out, W, H, 2 * W, 2);
            out.position(1);
            MyKit.split(plane(odd, W, H, ROW, 2), low, plane(out, W, H, 2 * W, 2));
        });
        pixels("other aar", W * H, out -> other.other.Other.brighten(
            other.other.StridedBuffer.planar(noise(3 * W * H), W, H, 3), other.other.StridedBuffer.planar(out, W, H)));
    }

    static void numbers() {
        pixels("scalars", 64, out -> MyKit.when_(true, -128, 65535, 4294967295L, -1L, 0.1f, 0.1f, 0.1, planar(out, 8)));
        FloatBuffer floats = noise(4000).asFloatBuffer();
        pixels("halves", 8000, out -> {
            for (int i = 0; i < 1000; i++) {
                out.position(8 * i);
                MyKit.when_(false, 0, 0, 0, 0, floats.get(i), 0, 0, planar(out, 1).withMins(5));
            }
        });
    }

    static void refusals() {
        StridedBuffer in = planar(noise(W * H), W, H), out = planar(noise(W * H), W, H), eight = planar(noise(64), 8);
        StridedBuffer words = planar(noise(2 * W * H), W, H);
        ByteBuffer filled = noise(W * H), limited = noise(W * H);
        filled.position(W * H);
        limited.limit(W * H - 1);
        refused("null", () -> MyKit.brighten(null, 0, out));
        refused("heap", () -> MyKit.brighten(in, 0, planar(ByteBuffer.allocate(W * H), W, H)));
        refused("read-only", () -> MyKit.brighten(in, 0, planar(noise(W * H).asReadOnlyBuffer(), W, H)));
        refused("rank", () -> MyKit.brighten(eight, 0, out));
        refused("limit", () -> MyKit.brighten(in, 0, planar(limited, W, H)));
        refused("position", () -> MyKit.brighten(planar(filled, W, H), 0, out));
        refused("backwards", () -> MyKit.brighten(in, 0, plane(limited, W, H, -W, 1)));
        refused("last crop", () -> MyKit.brighten(in, 0, planar(limited, W, H).crop(1, H - 1, 1)));
        refused("wide", () -> MyKit.when_(true, 0, 0, 0, 0, 0, 0, 0, planar(noise(64), 1 << 29)));
        refused("overlap", () -> MyKit.brighten(in, 0, plane(noise(W * H), W, H, W - 1, 1)));
        refused("shared", () -> MyKit.split(words, out, out.crop(1, 1, 2)));
        refused("order", () -> MyKit.split(planar(ByteBuffer.allocateDirect(2 * W * H), W, H), in, out));
        refused("odd stride", () -> MyKit.split(plane(noise(ROW * H), W, H, ROW - 1, 2), in, out));
        refused("channels", () -> MyKit.luma(rgba(noise(ROW * H), W, H, ROW), out));
        refused("uint8", () -> MyKit.brighten(in, 256, out));
        refused("int8", () -> MyKit.when_(true, -129, 0, 0, 0, 0, 0, 0, eight));
        refused("uint32", () -> MyKit.when_(true, 0, 0, -1, 0, 0, 0, 0, eight));
        refused("no data", () -> planar(null, 1));
        refused("negative", () -> planar(filled, 1, -1));
        refused("huge", () -> planar(filled, 1 << 16, 1 << 16, 1 << 16, 1 << 16));
        refused("far", () -> plane(filled, 3, 3, Integer.MAX_VALUE, -Integer.MAX_VALUE));
        refused("deep", () -> planar(filled, new int[17]));
        refused("strides", () -> strided(filled, new int[2], new int[1]));
        refused("mins", () -> in.withMins(Integer.MAX_VALUE, 0));
        refused("crop", () -> in.crop(0, 1, Integer.MAX_VALUE));
        refused("small", () -> MyKit.brighten(in.crop(0, 0, 3), 0, out));
        refused("abi", () -> MyKit.elsewhere(in, 0, out));
    }

    /** Each thread's calls fail and succeed by turns, and each must see its own message. */
    static void threads() {
        refused("pool", () -> MyKit.picky(7, planar(noise(64), 4, 4)));
        System.out.println("strays=" + IntStream.rangeClosed(1, 400).parallel().filter(tag -> {
            StridedBuffer out = planar(ByteBuffer.allocateDirect(1 << 18).order(ByteOrder.nativeOrder()), 1024, 64);
            String ending = tag % 2 == 0 ? "returned" : " " + tag + " !";
            return !outcome(() -> MyKit.picky(tag % 2 * tag, out)).endsWith(ending);
        }).count());
    }

    public static void main(String[] arguments) throws Exception {
        noise = Files.readAllBytes(Paths.get("noise"));
        layouts();
        numbers();
        refusals();
        threads();
    }
}
