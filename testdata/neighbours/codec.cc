// A C library with state, which TensorFlow embeds as release 0 and a wheel as another.
extern "C" {

int deflate_release = RELEASE;
long deflate_calls;
__thread long deflate_depth;

int deflateRelease() { return deflate_release; }
int deflateNext() { return ++deflate_depth, ++deflate_calls; }

#if RELEASE == 0
int deflateProbe() { return 1; }  // wheels only ask whether it is there
#else
// TensorFlow lacks these, so they always run in a wheel, and call the rest from there.
int (*const codec_table[])() = {deflateRelease, deflateNext};
int codec_call(int index) { return codec_table[index](); }
long codec_depth() { return deflate_depth; }
#endif
}
