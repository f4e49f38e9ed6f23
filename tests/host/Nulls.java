/** The JVM turns SIGSEGV into exceptions, while the device turns it into completions. */
public class Nulls {
    int field;

    static native void writeLate();

    static int read(Nulls object) {
        return object.field;
    }

    static int descend(int depth) {
        return descend(depth + 1) + 1;
    }

    static int provoke() {
        int caught = 0;
        // So rare that the compiled code has no test for null, and faults.
        for (int i = 1; i <= 200_000; i++) {
            try {
                read(i % 50_000 == 0 ? null : new Nulls());
            } catch (NullPointerException expected) {
                caught++;
            }
        }
        try {
            descend(0);
        } catch (StackOverflowError expected) {
            caught++;
        }
        writeLate();
        return caught;
    }

    public static void main(String[] arguments) throws InterruptedException {
        System.load(arguments[0]);
        int[] caught = {provoke(), 0};
        Thread other = new Thread(() -> caught[1] = provoke());
        other.start();
        other.join();
        System.out.println(caught[0] + caught[1] + provoke());
    }
}
