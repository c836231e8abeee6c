import struct
import unittest
from concurrent.futures import ThreadPoolExecutor

import records


def record(*values, count=None):
    return struct.pack("<I", len(values) if count is None else count) + bytes(values)


class Records(unittest.TestCase):
    def test_a_crash_raises_an_exception_and_the_next_call_works(self):
        self.assertEqual(records.total(record(1, 2, 3)), 6)
        with self.assertRaisesRegex(records.ParserFailed, "SIGSEGV|SIGBUS"):
            records.total(record(1, count=2**32 - 1))
        self.assertEqual(records.total(record(4, 5)), 9)

    def test_threads_may_call_at_once(self):
        with ThreadPoolExecutor(4) as threads:
            totals = list(threads.map(records.total, (record(n, n) for n in range(200))))
        self.assertEqual(totals, list(range(0, 400, 2)))


if __name__ == "__main__":
    unittest.main()
