"""The `anyrdma` command: options, variables, exit statuses and what a program inherits."""

import json
import shutil
import signal
import subprocess

import harness
from harness import ANYRDMA, BUILD

LIBRARY = (BUILD / "lib/libanyrdma-preload.so").resolve()


class Command(harness.TestCase):
    def variable(self, name, *options, **more):
        return self.call(ANYRDMA, "run", *options, "--", "printenv", name, **more).stdout[:-1]

    def refusal(self, *arguments, **more):
        result = self.call(ANYRDMA, *arguments, status=2, **more)
        self.assertEqual(result.stdout, "")
        return result.stderr

    def copy_installation(self, name):
        root = self.folder() / name
        for file, folder in ((ANYRDMA, "bin"), (LIBRARY, "lib")):
            (root / folder).mkdir(parents=True)
            shutil.copy(file, root / folder)
        return root

    def test_version_and_help(self):
        self.assertRegex(self.call(ANYRDMA, "--version").stdout, r"^anyrdma \d+\.\d+\.\d+\n$")
        self.assertRegex(self.call(ANYRDMA, "--help").stdout, r"(?s)\n  run .*\n  env ")
        text = self.call(ANYRDMA, "run", "--help").stdout
        self.assertIn("--zerocopy auto|off|always", text)
        self.assertIn("Default: auto. Variable: ANYRDMA_PROCESS_VM.", text)
        self.assertEqual(self.call(ANYRDMA, "help", "run").stdout, text)

    def test_mistakes_name_themselves_and_the_choices(self):
        self.assertIn("Usage", self.refusal())
        self.assertRegex(self.refusal("rnu"), "'rnu'.* run, env,")
        self.assertRegex(self.refusal("run", "--zero", "off", "true"), "'--zero'.*--zerocopy")
        self.assertIn("'-x'", self.refusal("run", "-x", "true"))
        self.assertIn("'-'", self.refusal("run", "-", "true"))
        self.assertRegex(self.refusal("run", "--zerocopy=of", "true"),
                         r"'of' for --zerocopy; expected auto\|off\|always")
        self.assertIn("--log needs a value", self.refusal("run", "--log", "--", "true"))
        self.assertIn("--log needs a value", self.refusal("env", "--log"))
        self.assertIn("expected FILE", self.refusal("run", "--counters-file=", "true"))
        self.assertIn("no program", self.refusal("run", "--"))
        self.assertIn("takes no program", self.refusal("env", "true"))
        self.assertRegex(self.refusal("run", "true", env={"ANYRDMA_LINK_LAYER": "atm"}),
                         r"'atm' for ANYRDMA_LINK_LAYER; expected ethernet\|ib")

    def test_programs_that_cannot_run(self):
        self.assertIn("'no-such-program'", self.with_device("no-such-program", status=127).stderr)
        self.assertIn("Permission denied", self.with_device(self.folder(), status=126).stderr)
        folder = self.folder()
        (folder / "text").touch()
        (folder / "closed").mkdir(mode=0)
        self.with_device("text", status=126, env={"PATH": f"{folder}/closed:{folder}"})
        self.with_device("none", status=127, env={"PATH": f"{folder}/closed:{folder}"})

    def test_becomes_the_program(self):
        self.with_device("sh", "-c", "exit 42", status=42)
        self.with_device("sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)
        self.assertEqual(self.with_device("cat", input="text").stdout, "text")
        self.assertEqual(self.call(ANYRDMA, "run", "echo", "--log", "a b").stdout, "--log a b\n")
        with subprocess.Popen([ANYRDMA, "run", "sh", "-c", "echo $$"],
                              stdout=subprocess.PIPE) as process:
            self.assertEqual(int(process.stdout.read()), process.pid)

    def test_options_become_variables(self):
        name = "ANYRDMA_ZEROCOPY"
        self.assertEqual(self.variable(name, "--zerocopy", "off"), "off")
        self.assertEqual(self.variable(name, "--zerocopy=off", "--zerocopy=always"), "always")
        self.assertEqual(self.variable(name, env={name: "off"}), "off")
        self.assertEqual(self.variable(name, "--zerocopy=auto", env={name: "wrong"}), "auto")

    def test_repeated_options_replace_the_variable(self):
        name = "ANYRDMA_STRICT_SKIP"
        self.assertEqual(self.variable(name, "--strict-skip", "gid", "--strict-skip=psn",
                                       env={name: "mtu"}), "gid;psn")

    def test_a_value_without_its_equals_sign_gets_a_hint(self):
        for option, value in (("--net", "lo"), ("--strict", "warn")):
            hint = f"write {option}={value}\n"
            self.assertIn(hint, self.call(ANYRDMA, "run", option, value, "--", "true",
                                          status=127).stderr)
            self.assertIn(hint, self.refusal("env", option, value))
        self.assertIn("write --background=no\n", self.refusal("proxy", "--background", "no"))
        self.assertNotIn("=", self.call(ANYRDMA, "run", "--strict", "absent", status=127).stderr)
        self.assertEqual(self.call(ANYRDMA, "run", "--net", "printenv", "ANYRDMA_NET").stdout,
                         "all\n")

    def test_every_command_takes_the_same_spellings(self):
        said = self.call(ANYRDMA, "run", "--LINK_LAYER", "IB", "ibv_devinfo").stdout
        self.assertRegex(said, r"link_layer:\s+InfiniBand")
        said = self.call(ANYRDMA, "proxy", "--check", "--socket=s", "--Ring_Size", "64 KiB",
                         "--log", "DEBUG", cwd=self.folder()).stdout
        self.assertRegex(said, r"(?s)ring-size = 64K\n.*log = debug\n")
        said = self.call(ANYRDMA, "perf", "-n2e1", "Send-Lat", "--SIZE", "1 KiB, 2kb", "-c", "UC",
                         "--warmup=2ms", "--no-lock", "--json", env={"POSIXLY_CORRECT": 1}).stdout
        report = json.loads(said)
        self.assertEqual(report["test"], "send-lat")
        self.assertEqual([report["options"][name] for name in
                          ("iterations", "size", "transport", "warmup", "no_lock")],
                         [20, [1024, 2048], "uc", 0.002, True])

    def test_no_command_takes_abbreviations(self):
        for command, word in (("env", "--prof"), ("perf", "--iter"), ("proxy", "--sock"),
                              ("stat", "--js"), ("top", "--he")):
            self.assertIn(f"unknown option '{word}'", self.refusal(command, word, "1"))

    def test_unwritable_paths_are_refused_at_the_start(self):
        folder = self.folder()
        for option in ("--counters-file", "--log-file", "--capture"):
            for path, reason in ((folder / "absent/file", "No such file or directory"),
                                 (folder, "Is a directory")):
                self.assertIn(f"{path}: {reason}", self.refusal("run", option, path, "echo"))
        self.call(ANYRDMA, "run", "--counters-file", folder / "counters", "true")
        self.assertEqual(list(folder.iterdir()), [])

    def test_the_library_reports_a_bad_variable_once(self):
        log = self.folder() / "log"
        self.with_device("env", "ANYRDMA_ZEROCOPY=of", f"ANYRDMA_LOG_FILE={log}", "ibv_devinfo")
        self.assertRegex(log.read_text(), r"^anyrdma\[\d+\]: ignoring ANYRDMA_ZEROCOPY='of': "
                                          r"expected auto\|off\|always\n$")

    def test_paths_become_absolute(self):
        folder, name = self.folder(), "ANYRDMA_COUNTERS_FILE"
        self.assertEqual(self.variable(name, "--counters-file", "a", cwd=folder), f"{folder}/a")
        self.assertEqual(self.variable(name, env={name: "b"}, cwd=folder), f"{folder}/b")

    def test_keeps_what_is_preloaded(self):
        self.assertEqual(self.variable("LD_PRELOAD", env={"LD_PRELOAD": "libm.so.6"}),
                         f"{LIBRARY}:libm.so.6")
        self.assertEqual(self.variable("ASAN_OPTIONS", env={"ASAN_OPTIONS": "detect_leaks=0"}),
                         "verify_asan_link_order=0:detect_leaks=0")

    def test_nested_runs_load_one_copy(self):
        other = self.copy_installation("other")
        result = self.with_device(other / "bin/anyrdma", "run", "printenv", "LD_PRELOAD",
                                  env={"LD_PRELOAD": "libm.so.6"})
        self.assertEqual(result.stdout, f"{other}/lib/{LIBRARY.name}:libm.so.6\n")

    def test_env_survives_eval(self):
        path = f"{self.folder()}/it's \"$(false)\" `false`\n\\"
        script = 'eval "$("$0" env --counters-file "$1")"; printenv ANYRDMA_COUNTERS_FILE LD_PRELOAD'
        self.assertEqual(self.call("sh", "-c", script, ANYRDMA, path).stdout,
                         f"{path}\n{LIBRARY}\n")
        self.call("sh", "-c", '"$0" env >/dev/full', ANYRDMA, status=1)

    def test_awkward_installations(self):
        root = self.copy_installation("with space")
        link = self.folder() / "link"
        link.symlink_to(root / "bin/anyrdma")
        self.assertIn(f"{root}/lib/{LIBRARY.name}",
                      self.call(link, "run", "cat", "/proc/self/maps").stdout)
        (root / "lib" / LIBRARY.name).unlink()
        self.assertIn("incomplete", self.call(link, "run", "true", status=1).stderr)
        root = self.copy_installation("with:colon")
        self.assertIn("':'", self.call(root / "bin/anyrdma", "run", "true", status=1).stderr)


harness.main()
