"""`make speed`: vsx_ray and its peer in turn, in NF4. Run it on an idle machine."""

import argparse
import tempfile
from statistics import median

from tests.speed import sweeps
from tests.speed.sides import in_a_process


def side(name, **arguments):
    return in_a_process(["tests.speed.sides", name], 1, arguments)


def tuned(name, batches, **arguments):
    """The peer's fastest attention, and then its fastest batch size, on a small sample."""
    times = {}

    def best(candidates):
        for attention, batch in set(candidates) - times.keys():
            times[attention, batch] = side(name, attention=attention, batch=batch, repeats=1, **arguments)[
                "cold"
            ][0]
        return min(times, key=times.get)

    attention, _ = best([("sdpa", batches[0]), ("eager", batches[0])])
    attention, batch = best([(attention, batch) for batch in batches])
    print(
        f"{name}: {attention}, batch {batch}, of",
        {key: round(value, 1) for key, value in times.items()},
        flush=True,
    )
    return {"attention": attention, "batch": batch}


def agreement(ours, theirs):
    """In bf16 the two sides round differently, which moves a loss a little and flips a near-tie."""
    if ours is None:
        return "another protocol"
    if isinstance(ours, float):
        assert abs(ours - theirs) < 0.03 * theirs, (ours, theirs)
        return f"loss {ours:.3f} / {theirs:.3f}"
    same = sum(one == other for one, other in zip(ours, theirs, strict=True))
    assert same >= 0.75 * len(ours), (ours, theirs)
    return f"{same}/{len(ours)} replies"


def show(work, ours, theirs):
    def spread(times):
        return f"{median(times):.1f} ({min(times):.1f}–{max(times):.1f})"

    states = [
        f"{spread(ours[state])} | {median(theirs['cold']) / median(ours[state]):.1f}×"
        for state in ("cold", "warm")
    ]
    memory = f"{ours['peak_gb']:.1f} / {theirs['peak_gb']:.1f}"
    check = agreement(ours["check"], theirs["check"])
    print("|", " | ".join([work, spread(theirs["cold"]), *states, memory, check]), "|", flush=True)


def parts(images, repeats):
    tuning = {
        "dpo": tuned("peer_training", [1, 3], objective="dpo", images=1, per_image=3),
        "sft": tuned("peer_training", [1, 6], objective="sft", images=1, per_image=6),
        "evaluation": tuned("peer_evaluation", [6, 1, 12], images=8),
    }
    print("| Work | Peer, s | Cold, s | | Warm, s | | Peak GB, ours / peer | Check |\n" + "| --- " * 8 + "|")
    for work, objective, count, per_image in [
        ("DPO + SFT, 6 questions an image", "dpo", images, 6),
        ("SFT, 6 questions an image", "sft", images, 6),
        ("DPO + SFT, 1 question an image", "dpo", 2 * images, 1),
    ]:
        size = {"objective": objective, "images": count, "per_image": per_image, "repeats": repeats}
        show(work, side("our_training", **size), side("peer_training", **size, **tuning[objective]))
    size = {"objective": "dna", "images": images, "per_image": 6, "repeats": repeats}
    show(
        "SAFT k=3, against our plain path",
        side("our_training", **size),
        side("our_training", **size, fast=False),
    )
    size = {"images": 4 * images, "repeats": repeats}
    theirs = side("peer_evaluation", **size, **tuning["evaluation"])
    for protocol in ("generate", "letter", "text"):
        show(f"Evaluation by `{protocol}`", side("our_evaluation", protocol=protocol, **size), theirs)


def growth(images):
    """Ten times the images, from an empty cache."""
    for work, name, options in [
        ("Training", "our_training", {"objective": "dna", "per_image": 6}),
        ("Evaluation", "our_evaluation", {"protocol": "generate"}),
    ]:
        few, many = (side(name, images=count, repeats=1, **options) for count in (images, 10 * images))
        print(
            f"{work}, {images} and {10 * images} images: {few['cold'][0]:.1f} and {many['cold'][0]:.1f} s,",
            f"{few['peak_gb']:.2f} and {many['peak_gb']:.2f} GB",
            flush=True,
        )


def unusual():
    print("| Input | Training | `generate` | `text` |\n" + "| --- " * 4 + "|")
    for work, shape in {
        "One question an image": {"images": 4, "per_image": 1},
        "Twenty questions an image": {"per_image": 20},
        "k = 10": {"k": 10},
        "Answers of 300 words": {"words": 300},
        "An image in five tiles": {"tiled": True},
    }.items():
        fast, plain = (side("unusual_input", fast=fast, **shape) for fast in (True, False))
        pairs = [f"{fast[name]:.1f} / {plain[name]:.1f}" for name in ("train", "generate", "text")]
        print("|", " | ".join([work, *pairs]), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    every = ["table6", "after_image", "ablation", "search", "parts", "growth", "unusual"]
    parser.add_argument("--only", nargs="+", choices=every, default=every)
    parser.add_argument("--images", type=int, default=4, help="training images in each part")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--ablation", type=int, default=22, help="the ablation's larger n")
    parser.add_argument(
        "--table6", type=int, default=4, help="Table VI's larger n, which is 200 in the paper"
    )
    options = parser.parse_args()
    wanted = set(options.only)
    if kinds := [
        kind for name, kind in [("table6", "all"), ("after_image", "after_image")] if name in wanted
    ]:
        with tempfile.TemporaryDirectory() as folder:
            sweeps.table6(folder, kinds, options.table6)
    if {"ablation", "search"} & wanted:
        with tempfile.TemporaryDirectory() as folder:
            sweeps.smolvlm(folder, wanted, options.ablation)
    if "parts" in wanted:
        parts(options.images, options.repeats)
    if "growth" in wanted:
        growth(options.images)
    if "unusual" in wanted:
        unusual()
