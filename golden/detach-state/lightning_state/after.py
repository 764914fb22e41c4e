import lightning
import torch


class Forecaster(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.cell = torch.nn.GRUCell(3, 3)
        self.hidden = torch.zeros(2, 3)

    def training_step(self, batch):
        self.hidden = self.hidden.detach()
        for x in batch.unbind(1):
            self.hidden = self.cell(x, self.hidden)
        return self.hidden.square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


torch.manual_seed(0)
trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", logger=False, enable_checkpointing=False)
trainer.fit(Forecaster(), torch.utils.data.DataLoader(torch.randn(8, 3, 3), batch_size=2))
