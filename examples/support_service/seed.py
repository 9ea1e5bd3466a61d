"""Write the service's data: the model's weights, and a Chroma database for each customer."""

import random
import shutil
import sys

import chromadb
import torch
from team import DATA, Encoder
from traffic import customer_name, sentence


def main(customers):
    torch.manual_seed(0)
    encoder, chance = Encoder(), random.Random(0)
    DATA.mkdir(parents=True)
    torch.save(encoder.state_dict(), DATA / "encoder.pt")
    texts = [sentence(chance, words=80) for _ in range(20)]
    with chromadb.PersistentClient(DATA / "template") as client:
        client.create_collection("tickets", embedding_function=None).add(
            ids=[str(number) for number in range(len(texts))],
            embeddings=[encoder(text)[1] for text in texts],
            documents=texts,
        )
    for number in range(customers):
        shutil.copytree(DATA / "template", DATA / customer_name(number))


if __name__ == "__main__":
    main(int(sys.argv[1]))
