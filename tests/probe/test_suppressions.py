"""A file of suppressions hides the findings that it names, and no others."""

import probing
from probing import MISTAKES


class Suppressions(probing.TestCase):
    def attempt(self, content, mistake="buffer", status=0):
        path = self.folder() / "suppressions"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return self.run_with(["--strict=all", "--suppressions", path], MISTAKES, mistake,
                             status=status).stderr

    def test_by_function_or_file(self):
        for line in ("buffer:pair_post", "buffer:main", "*:pair_p*", "gid,buffer:probe_mistakes",
                     "buffer:libc", "buffer:libc.so", "buffer:*/bin/probe_*"):
            self.assertEqual(self.attempt(line), "", line)

    def test_others_stay(self):
        for line in ("", "# buffer:main", "fence:main", "buffer:pair", "buffer:libcx", "*:lkey"):
            self.assertIn("strict: buffer:", self.attempt(line, status=86), line)

    def test_leaks_by_where_the_objects_were_made(self):
        self.assertEqual(self.attempt("leak:pair_open", "leak"), "")

    def test_as_people_type_it(self):
        text = "# known\r\n\r\n  Buffer : 'pair_post()'\t# see the notes\r\n"
        for encoding in ("utf-8", "utf-8-sig", "utf-16"):
            self.assertEqual(self.attempt(text.encode(encoding)), "", encoding)

    def test_a_bad_file_is_refused(self):
        for content, said in (("buffer:a\nbufer:b", "suppressions:2: unknown check 'bufer'"),
                              ("send_reply", "suppressions:1: expected CHECK:NAME"),
                              ("Store::put", "such as buffer:Store::put"),
                              ("buffer: ", "expected a function or a library"),
                              ("buffer:a\n" * 1001, "can have 1000 suppressions"),
                              (b"buffer:a\0", "it is not text")):
            self.assertIn(said, self.attempt(content, status=2))
        self.assertIn("No such file",
                      self.run_with(["--suppressions", "/missing"], "true", status=2).stderr)

    def test_a_bad_file_keeps_the_device_closed(self):
        said = self.run_with(["--strict"], "env", "ANYRDMA_SUPPRESSIONS=/missing", MISTAKES, "none",
                             status=1).stderr
        self.assertIn("cannot read the suppressions in /missing", said)


if __name__ == "__main__":
    probing.main()
