"""Takes all its settings from Hydra, which makes a folder and a log for each run."""

import hydra
import torch


@hydra.main(config_path="conf", config_name="config", version_base=None)
def main(config):
    width = config.model.width
    model = torch.nn.Sequential(torch.nn.Linear(8, width), torch.nn.GELU(), torch.nn.Linear(width, 1))
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(config.train.steps):
        model(torch.randn(config.train.batch_size, 256, 8)).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.save(model.state_dict(), config.train.weights)


main()
