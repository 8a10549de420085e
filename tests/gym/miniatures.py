"""Generated miniatures of the prepared folders of MLE-bench Lite, second copies of the labels included.

`python -m tests.gym.miniatures DIR` writes them all.
"""

import csv
import io
import json
import sys
import wave
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

TRAIN, TEST = np.arange(48), np.arange(48, 60)
BUILDERS = {}


def build(id, parent, relabelled=False):
    """With `relabelled`, some examples have another label wherever it is written; nothing else changes."""
    miniature = Miniature(parent / id / "prepared", relabelled)
    miniature.put("description.md", f"# {id}\n\nThe original description.")
    BUILDERS[id](miniature)
    return parent / id


def competition(*ids):
    def register(builder):
        BUILDERS.update(dict.fromkeys(ids, builder))
        return builder

    return register


class Miniature:
    def __init__(self, folder, relabelled):
        self.id, self.public, self.relabelled = folder.parent.name, folder / "public", relabelled

    def labels(self, examples, classes=2, shift=0):
        return (examples + shift + self.relabelled * (examples % 7 == 0)) % classes

    def put(self, name, content):
        if isinstance(content, dict):
            content = pd.DataFrame(content).to_csv(index=False)
        (self.public / name).resolve().parent.mkdir(parents=True, exist_ok=True)
        (self.public / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def zip(self, name, members):
        with zipfile.ZipFile(self.public / name, "w") as archive:
            for member, content in members.items():
                archive.writestr(member, content)

    def images(self, pattern, names, examples, classes=2):
        for name, example in zip(names, examples, strict=True):
            self.put(pattern.format(name), image(example, classes, pattern))

    def tables(
        self, columns, targets, guess, *, train="train.csv", test="test.csv", answers="test.csv", only=()
    ):
        """`columns(examples)` gives a whole table, id first. `only` are the columns that test rows lack."""
        labelled, hidden = pd.DataFrame(columns(TRAIN)), pd.DataFrame(columns(TEST))
        self.put(train, labelled.to_csv(index=False))
        if test:
            self.put(test, hidden.drop(columns=[*targets, *only]).to_csv(index=False))
        id = {hidden.columns[0]: hidden.iloc[:, 0]}
        self.put(
            "sample_submission.csv",
            id | (guess if isinstance(guess, dict) else dict.fromkeys(targets, guess)),
        )
        if isinstance(guess, dict) and len(guess) > len(targets):
            hidden = pd.DataFrame(id | {name: (hidden[targets[0]] == name).astype(int) for name in guess})
        self.put(f"../private/{answers}", hidden.to_csv(index=False))


def noise(examples, salt=0):
    return np.round(np.modf(np.abs(np.sin(examples * 12.9898 + salt * 78.233)) * 43758.5453)[0], 5)


def hint(examples, classes=2, salt=0):
    """Tells something of the first label, and is the same however the example is labelled."""
    return np.round(examples % classes + 2.5 * noise(examples, salt), 5)


def hexes(examples, suffix=""):
    return [f"{(example + 1) * 0x9E3779B97F4A7C15 % 16**12:012x}{suffix}" for example in examples.tolist()]


def sentences(examples, classes=2):
    words = ["rain", "night", "raven", "sea", "old", "door", "cold"]
    return [
        f'{words[n * 3 % 7]} and "{words[n % classes]}", said\n{words[n // 7 % 7]} {n * 37 % 101}'
        for n in examples.tolist()
    ]


def image(example, classes, name, shape=(12, 12, 3)):
    pixels = np.random.default_rng(example).integers(0, 120, shape) + example % classes * 120 // classes
    file = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(file, Image.registered_extensions()[Path(name).suffix])
    return file.getvalue()


def sound(example):
    tone = np.sin(np.arange(2000) * (0.2 + example % 2 * 0.3)) + np.random.default_rng(example).normal(
        size=2000
    )
    file = io.BytesIO()
    with wave.open(file, "wb") as out:
        out.setparams((1, 2, 2000, 0, "NONE", ""))
        out.writeframes((tone * 4000).astype("<i2").tobytes())
    return file.getvalue()


def aiff(example):
    frames = np.frombuffer(sound(example)[44:], "<i2").astype(">i2").tobytes()
    common = b"COMM\0\0\0\x12\0\x01" + (2000).to_bytes(4) + b"\0\x10\x40\x09\xfa" + bytes(7)
    body = b"AIFF" + common + b"SSND" + (len(frames) + 8).to_bytes(4) + bytes(8) + frames
    return b"FORM" + len(body).to_bytes(4) + body


def both_parts(m, pattern, classes=2, names=hexes):
    for part, examples in (("train", TRAIN), ("test", TEST)):
        m.images(pattern.replace("PART", part), names(examples), examples, classes)


@competition("aerial-cactus-identification")
def cactus(m):
    m.tables(lambda n: {"id": hexes(n, ".jpg"), "has_cactus": m.labels(n)}, ["has_cactus"], 0.5, test=None)
    for part, examples in (("train", TRAIN), ("test", TEST)):
        names = hexes(examples, ".jpg")
        m.zip(f"{part}.zip", {name: image(n, 2, name) for name, n in zip(names, examples, strict=True)})


@competition("aptos2019-blindness-detection")
def aptos(m):
    m.tables(lambda n: {"id_code": hexes(n), "diagnosis": m.labels(n, 5)}, ["diagnosis"], 0)
    both_parts(m, "PART_images/{}.png", 5)


@competition("denoising-dirty-documents")
def denoising(m):
    ids, values = [], []
    for page in sorted(range(1, 16), key=str):
        shape = (4 + page % 2, 6)
        clean = np.random.default_rng(page).integers(0, 200, shape) + (m.relabelled and page % 5 == 0)
        m.put(f"{'test' if page > 12 else 'train'}/{page}.png", image(page, 1, "page.png", shape))
        if page > 12:
            ids += [f"{page}_{row + 1}_{column + 1}" for row, column in np.ndindex(shape)]
            values += list(clean.ravel() / 255)
        else:
            (m.public / "train_cleaned").mkdir(exist_ok=True)
            Image.fromarray(clean.astype(np.uint8)).save(m.public / f"train_cleaned/{page}.png")
    m.put("sampleSubmission.csv", {"id": ids, "value": 1})
    m.put("../private/answers.csv", {"id": ids, "value": values})


@competition("detecting-insults-in-social-commentary")
def insults(m):
    def rows(n):
        dates = [f"201206{10 + each % 19}1921{each:02}Z" if each % 3 else "" for each in n]
        return {"Date": dates, "Comment": [f'"{text}\\xa0 "' for text in sentences(n)]}

    m.put("train.csv", {"Insult": m.labels(TRAIN)} | rows(TRAIN))
    m.put("test.csv", rows(TEST))
    m.put("sample_submission_null.csv", {"Insult": 0} | rows(TEST[::-1]))
    m.put("../private/test.csv", {"Insult": m.labels(TEST)} | rows(TEST) | {"Usage": "PrivateTest"})


@competition("dog-breed-identification")
def breeds(m):
    names = np.array(["affenpinscher", "afghan_hound", "shih-tzu", "whippet"])
    m.tables(
        lambda n: {"id": hexes(n), "breed": names[m.labels(n, 3)]},
        ["breed"],
        dict.fromkeys(names, 0.25),
        train="labels.csv",
        test=None,
    )
    both_parts(m, "PART/{}.jpg", 3)


@competition("dogs-vs-cats-redux-kernels-edition")
def pets(m):
    labels = m.labels(TRAIN)
    names = [f"{['cat', 'dog'][label]}.{(labels[:n] == label).sum()}" for n, label in enumerate(labels)]
    m.images("train/{}.jpg", names, TRAIN)
    m.images("test/{}.jpg", TEST - 47, TEST)
    for part in ("train", "test"):
        m.zip(f"{part}.zip", {path.name: path.read_bytes() for path in (m.public / part).iterdir()})
    m.put("sample_submission.csv", {"id": TEST - 47, "label": 0.5})
    m.put("../private/answers.csv", {"id": TEST - 47, "label": m.labels(TEST)})


@competition("histopathologic-cancer-detection")
def histopathology(m):
    files = {"train": "train_labels.csv", "test": None, "answers": "answers.csv"}
    m.tables(lambda n: {"id": hexes(n), "label": m.labels(n)}, ["label"], 0, **files)
    both_parts(m, "PART/{}.tif")


@competition("jigsaw-toxic-comment-classification-challenge")
def jigsaw(m):
    targets = ["toxic", "severe_toxic", "obscene", "threat", "insult", "identity_hate"]

    def columns(n):
        labels = {name: np.where(n > 57, -1, m.labels(n, 3, k) == 0) for k, name in enumerate(targets)}
        return {"id": hexes(n), "comment_text": sentences(n, 3)} | labels

    m.tables(columns, targets, 0.5)


@competition("leaf-classification")
def leaves(m):
    names = np.array(["Acer_Capillipes", "Acer_Circinatum", "Zelkova_Serrata"])

    def columns(n):
        features = {f"{kind}{k}": hint(n, 3, k + len(kind)) for kind in ("margin", "shape") for k in (1, 2)}
        return {"id": n * 7 % 61, "species": names[m.labels(n, 3)]} | features

    m.tables(columns, ["species"], dict.fromkeys(names, 1 / 3))
    both_parts(m, "images/{}.jpg", 3, lambda n: n * 7 % 61)


@competition("mlsp-2013-birds")
def birds(m):
    everything = np.arange(20)
    test = everything[3::4]
    names = [f"PC{n % 3}_20090606_0500{n:02}_0010" for n in everything]
    heard = np.column_stack([m.labels(everything, 2, species // 3) for species in range(19)])
    lines = [",".join(map(str, [n, *(["?"] if n in test else np.flatnonzero(heard[n]))])) for n in everything]
    m.put("essential_data/rec_labels_test_hidden.txt", "\n".join(["rec_id,[labels]", *lines]) + "\n")
    m.put(
        "essential_data/CVfolds_2.txt", {"rec_id": everything, "fold": np.isin(everything, test).astype(int)}
    )
    m.put("essential_data/rec_id2filename.txt", {"rec_id": everything, "filename": names})
    m.put("essential_data/species_list.txt", {"class_id": range(19), "code": "BIRD", "species": "A bird"})
    for n, name in enumerate(names):
        m.put(f"essential_data/src_wavs/{name}.wav", sound(n))
    for folder in ("spectrograms", "filtered_spectrograms", "supervised_segmentation"):
        m.images(f"supplemental_data/{folder}/{{}}.bmp", names, everything)
    m.put(f"supplemental_data/segmentation_examples/{names[0]}.bmp", image(heard[0, 0], 2, "marked.bmp"))
    for name in ("histogram_of_segments", "segment_features", "segment_rectangles"):
        rows = "".join(f"{n},0.{n},0.5,1\n" for n in everything)
        m.put(f"supplemental_data/{name}.txt", f"rec_id,[histogram of segment features]\n{rows}")
    ids = (test[:, None] * 100 + np.arange(19)).ravel()
    m.put("sample_submission.csv", {"Id": ids, "Probability": 0})
    m.put("../private/answers.csv", {"Id": ids, "Probability": heard[test].ravel()})


@competition("new-york-city-taxi-fare-prediction")
def taxi(m):
    def columns(n):
        times = [f"201{each % 5}-06-{1 + each % 28:02} 17:{each:02}:21" for each in n]
        return {
            "key": [f"{time}.0000001" for time in times],
            "fare_amount": 4.5 + m.labels(n, 9) + noise(n),
            "pickup_datetime": [f"{time} UTC" for time in times],
            "pickup_longitude": hint(n, 9) - 74,
            "passenger_count": 1 + n % 4,
        }

    m.tables(columns, ["fare_amount"], 11.35, train="labels.csv")
    m.put("GCP-Coupons-Instructions.rtf", "{\\rtf1}")


@competition("nomad2018-predict-transparent-conductors")
def nomad(m):
    guess = {"formation_energy_ev_natom": 0.1779, "bandgap_energy_ev": 1.8892}

    def columns(n):
        targets = {name: m.labels(n, 7, k) / 4 + noise(n, k) for k, name in enumerate(guess)}
        return {"id": n - n[0] + 1, "spacegroup": 12 + n % 3, "lattice_vector_1_ang": hint(n, 7, 5)} | targets

    m.tables(columns, list(guess), guess)
    for part, examples in (("train", TRAIN), ("test", TEST)):
        for id, n in enumerate(examples, 1):
            m.put(f"{part}/{id}/geometry.xyz", f"lattice_vector {n} 0 0\natom 0 0 0 Ga\n")


@competition("plant-pathology-2020-fgvc7")
def plants(m):
    targets = ["healthy", "multiple_diseases", "rust", "scab"]

    def ids(n):
        return [f"{'Test' if n[0] else 'Train'}_{each - n[0]}" for each in n]

    def columns(n):
        return {"image_id": ids(n)} | {
            name: (m.labels(n, 4) == k).astype(int) for k, name in enumerate(targets)
        }

    m.tables(columns, targets, 0.25)
    both_parts(m, "images/{}.jpg", 4, ids)


@competition("random-acts-of-pizza")
def pizza(m):
    for part, examples in (("train", TRAIN), ("test", TEST)):
        records = []
        for n, text, label in zip(examples.tolist(), sentences(examples), m.labels(examples), strict=True):
            record = {
                "giver_username_if_known": "a_giver" if label else "N/A",
                "request_id": f"t3_{n * 7919:x}",
                "request_text_edit_aware": text,
                "requester_subreddits_at_request": ["AskReddit", "pics"][: n % 3],
                "unix_timestamp_of_request": 1.3e9 + n * 7919 % 1000,
            }
            later = {
                "requester_received_pizza": bool(label),
                "requester_user_flair": "shroom" if label else None,
            }
            records.append(record | later if part == "train" else record)
        m.put(f"{part}.json", json.dumps(records, indent=4))
        m.zip(f"{part}.zip", {f"{part}.json": json.dumps(records)})
    ids = [record["request_id"] for record in records]
    m.put("sampleSubmission.csv", {"request_id": ids, "requester_received_pizza": 0})
    m.put("../private/test.csv", {"request_id": ids, "requester_received_pizza": m.labels(TEST)})


@competition("ranzcr-clip-catheter-line-classification")
def ranzcr(m):
    states = ("Abnormal", "Borderline", "Normal")
    targets = [f"{tube} - {state}" for tube in ("ETT", "NGT", "CVC") for state in states]
    targets.insert(5, "NGT - Incompletely Imaged")
    targets.append("Swan Ganz Catheter Present")

    def ids(n):
        return [f"1.2.826.0.1.3680043.8.498.{each * 7919}" for each in n]

    def columns(n):
        labels = {name: m.labels(n, 2, k) for k, name in enumerate(targets)}
        return {"StudyInstanceUID": ids(n)} | labels | {"PatientID": hexes(n // 2)}

    m.tables(columns, targets[:9], 0, test=None)
    marked = {
        "StudyInstanceUID": ids(TRAIN),
        "label": np.array(targets)[1 - m.labels(TRAIN)],
        "data": "[[1, 2]]",
    }
    m.put("train_annotations.csv", marked)
    both_parts(m, "PART/{}.jpg", 2, ids)


@competition("siim-isic-melanoma-classification")
def melanoma(m):
    def ids(n):
        return [f"ISIC_{each * 7919:07}" for each in n]

    def columns(n):
        return {
            "image_name": ids(n),
            "patient_id": [f"IP_{each // 3:07}" for each in n],
            "sex": np.array(["male", "female", ""])[n // 3 % 3],
            "age_approx": 30.0 + n // 3 * 5,
            "anatom_site_general_challenge": np.array(["torso", "head/neck"])[n // 5 % 2],
            "diagnosis": np.array(["unknown", "melanoma"])[m.labels(n)],
            "benign_malignant": np.array(["benign", "malignant"])[m.labels(n)],
            "target": m.labels(n),
        }

    m.tables(columns, ["target"], 0, only=["diagnosis", "benign_malignant"])
    both_parts(m, "jpeg/PART/{}.jpg", 2, ids)
    for part, examples in (("train", TRAIN), ("test", TEST)):
        m.put(
            f"tfrecords/{part}00-2071.tfrec", str(list(zip(ids(examples), m.labels(examples), strict=True)))
        )
        for name in ids(examples):
            m.put(f"{part}/{name}.dcm", f"DICM {name}")


@competition("spooky-author-identification")
def spooky(m):
    guess = {"EAP": 0.403, "HPL": 0.288, "MWS": 0.309}

    def columns(n):
        authors = np.array(list(guess))[m.labels(n, 3)]
        return {
            "id": [f"id{each * 7919 % 10**5:05}" for each in n],
            "text": sentences(n, 3),
            "author": authors,
        }

    m.tables(columns, ["author"], guess)


@competition("tabular-playground-series-dec-2021")
def cover(m):
    def columns(n):
        types = np.where(n == 1, 5, m.labels(n, 3) + 1)
        return {
            "Id": n * 7 % 61,
            "Elevation": (hint(n, 3) * 999).astype(int),
            "Soil_Type1": 0,
            "Cover_Type": types,
        }

    m.tables(columns, ["Cover_Type"], 2)


@competition("tabular-playground-series-may-2022")
def may(m):
    m.tables(
        lambda n: {"id": n, "f_00": hint(n), "f_27": hexes(n, "AB"), "target": m.labels(n)}, ["target"], 0.5
    )


@competition("text-normalization-challenge-english-language", "text-normalization-challenge-russian-language")
def tokens(m):
    language, words = (
        ("en", ["The", "7", "", ",", '"']) if "english" in m.id else ("ru", ["Год", "7", "", ",", "и"])
    )

    def table(n):
        sentence, token = np.repeat(n, 5), np.tile(np.arange(5), len(n))
        before = np.array(words)[token]
        changed = m.relabelled & (sentence % 5 == 0)
        after = np.where(changed, "other", np.where(before == "7", "seven", before))
        kinds = np.where(changed, "OTHER", np.where(before == "7", "CARDINAL", "PLAIN"))
        columns = {"sentence_id": sentence - n[0], "token_id": token, "class": kinds}
        return pd.DataFrame(columns | {"before": before, "after": after})

    def zipped(name, frame):
        m.zip(f"{name}.zip", {name: frame.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC)})

    test = table(TEST)
    ids = test.sentence_id.astype(str) + "_" + test.token_id.astype(str)
    zipped(f"{language}_train.csv", table(TRAIN))
    zipped(f"{language}_test_2.csv", test.drop(columns=["class", "after"]))
    zipped(f"{language}_sample_submission_2.csv", pd.DataFrame({"id": ids, "after": test.before}))
    m.put("../private/sample_submission.csv", {"id": ids, "after": test.before})
    m.put("../private/answers.csv", {"id": ids, "after": test.after})


@competition("the-icml-2013-whale-challenge-right-whale-redux")
def whales(m):
    labelled = zip(TRAIN, m.labels(TRAIN), strict=True)
    train = {f"train2/20090328_00{n:02}00_002s3ms_TRAIN{n}_{label}.aif": aiff(n) for n, label in labelled}
    clips = [f"20090330_00{n:02}00_002s3ms_Test{n - 48}.aif" for n in TEST]
    m.zip("train2.zip", {"train2/": ""} | train)
    m.zip(
        "test2.zip", {"test2/": ""} | {f"test2/{clip}": aiff(n) for clip, n in zip(clips, TEST, strict=True)}
    )
    m.put("sampleSubmission.csv", {"clip": clips, "probability": 0})
    m.put("../private/test.csv", {"clip": clips, "probability": m.labels(TEST)})


if __name__ == "__main__":
    for each in BUILDERS:
        build(each, Path(sys.argv[1]))
