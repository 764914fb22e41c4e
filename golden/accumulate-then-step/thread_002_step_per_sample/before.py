import torch as T

T.manual_seed(0)


class Policy(T.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = T.nn.Sequential(T.nn.Linear(3, 8), T.nn.ReLU(), T.nn.Linear(8, 2))
        self.optimizer = T.optim.Adam(self.parameters(), lr=0.01)


class Agent:
    def __init__(self):
        self.policy = Policy()
        self.action_memory = []

    def choose(self, observation):
        dist = T.distributions.Categorical(logits=self.policy.layers(observation))
        self.action_memory.append(dist.log_prob(dist.sample()))

    def learn(self, returns):
        for g, logprob in zip(returns, self.action_memory):
            loss = -g * logprob
            # start from clean gradients
            self.policy.optimizer.zero_grad()

            loss.backward()
            self.policy.optimizer.step()  # apply
        self.action_memory = []


agent = Agent()
for episode in range(25):
    for observation in T.randn(3, 3):
        agent.choose(observation)
    agent.learn(T.randn(3))
