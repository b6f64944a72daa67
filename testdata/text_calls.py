# Calls into tensorflow-text's op libraries. tests/published/test_text.py runs this beside
# TensorFlow, with MODEL set to a SentencePiece model, and reads the libraries' names from comments.
import os
from pathlib import Path

import tensorflow as tf
import tensorflow_text as text

vocabulary = ["[UNK]", "play", "##ing"]
entries = tf.lookup.KeyValueTensorInitializer(vocabulary, tf.range(3, dtype=tf.int64))
table = tf.lookup.StaticHashTable(entries, -1)
pieces = text.SentencepieceTokenizer(Path(os.environ["MODEL"]).read_bytes())

# _whitespace_tokenizer_v2.so
assert text.WhitespaceTokenizer().tokenize(["a bc"]).to_list() == [[b"a", b"bc"]]
# _ngrams_op.so
assert text.ngrams(
    tf.constant(list("abc")), 2, reduction_type=text.Reduction.STRING_JOIN
).numpy().tolist() == [b"a b", b"b c"]
# _unicode_script_tokenizer.so
assert text.UnicodeScriptTokenizer().tokenize(["hi, you"]).to_list() == [[b"hi", b",", b"you"]]
# _normalize_ops.so
assert text.case_fold_utf8(["ÄB"]).numpy().tolist() == ["äb".encode()]
# _regex_split_ops.so
assert text.regex_split(["a,b"], ",").to_list() == [[b"a", b"b"]]
# _byte_splitter.so
assert text.ByteSplitter().split(["hi"]).to_list() == [[104, 105]]
# _wordpiece_tokenizer.so
assert text.WordpieceTokenizer(table).tokenize(["playing"]).to_list() == [[1, 2]]
# _fast_wordpiece_tokenizer.so
assert text.FastWordpieceTokenizer(vocabulary).tokenize(["playing"]).to_list() == [[1, 2]]
# _fast_bert_normalizer.so
assert text.FastBertNormalizer(lower_case_nfd_strip_accents=True).normalize(
    ["Éa"]
).numpy().tolist() == [b"ea"]
# _split_merge_tokenizer.so
assert text.SplitMergeTokenizer().tokenize(["abc"], [[0, 1, 0]]).to_list() == [[b"ab", b"c"]]
# _state_based_sentence_breaker_op.so
assert text.StateBasedSentenceBreaker().break_sentences(["Hi. Go."]).to_list() == [[b"Hi.", b"Go."]]
# _trimmer_ops.so
assert [
    part.to_list()
    for part in text.RoundRobinTrimmer(3).trim(
        [tf.ragged.constant([[1, 2, 3]]), tf.ragged.constant([[4, 5]])]
    )
] == [[[1, 2]], [[4]]]
# _utf8_binarize_op.so
assert text.utf8_binarize(["a"], word_length=1, bits_per_char=4).numpy().tolist() == [[1, 0, 0, 0]]
# _text_similarity_metric_ops.so
assert text.metrics.rouge_l(
    tf.ragged.constant([["a", "b"]]), tf.ragged.constant([["a", "c"]])
).f_measure.numpy().tolist() == [0.5]
# _mst_ops.so
assert text.max_spanning_tree([2], [[[1.0, 0.0], [5.0, 0.0]]])[1].numpy().tolist() == [[0, 0]]
# _sentencepiece_tokenizer.so
assert pieces.detokenize(pieces.tokenize(["hello world"])).numpy().tolist() == [b"hello world"]


def fails(error, call, *arguments):
    try:
        call(*arguments)
    except error:
        return True
    return False


# Errors pass from the op libraries to TensorFlow, and a C++ exception unwinds through a module.
assert fails(tf.errors.InvalidArgumentError, text.regex_split, ["a"], "(")
assert fails(tf.errors.OpError, text.SentencepieceTokenizer, b"no model")
assert fails(tf.errors.OpError, pieces.detokenize, [[10**6]])
assert fails(tf.errors.InvalidArgumentError, text.max_spanning_tree, [2], [[[1.0, 0.0]]])
assert fails(RuntimeError, text.FastWordpieceTokenizer, ["no", "unknown", "token"])
