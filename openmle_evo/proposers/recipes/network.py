"""The code of the neural network family.

It is written in NumPy because scikit-learn's has no dropout, learnt input scales or choice of stopping
metric, and importing torch would cost more than training does.
"""

NETWORK = '''
wanted = {{ wanted | code }}.astype(np.float32)
hidden_units = {{ decisions.units }}
dropout = {{ decisions.dropout }}
learning_rate = {{ decisions.learning_rate }}
weight_decay = {{ decisions.weight_decay }}
epochs = {{ epochs }}
batch_size = {{ batch }}
random = np.random.default_rng(SEED)
masks = ((random.random((1000 + batch_size, hidden_units)) > dropout) / (1 - dropout)).astype(np.float32)

def forward(net, rows, training=False):
    """`net` is a scale for each column, then each layer's weights and biases."""
    inputs, slopes = [rows * net[0]], [rows]
    for weights, biases in zip(net[1:-2:2], net[2:-2:2]):
        total = inputs[-1] @ weights + biases
        gate = 0.5 + 0.5 * np.tanh(total)
        kept = gate * masks[random.integers(1000) :][: len(rows)] if training else gate
        inputs.append(total * kept)
        slopes.append(kept + 2 * inputs[-1] * (1 - gate))
    output = inputs[-1] @ net[-2] + net[-1]
    return {{ ("output" if profile.regression else "softmax(output, axis=1)") | code }}, inputs, slopes

def gradients(net, rows):
    output, inputs, slopes = forward(net, X[rows], training=True)
    error, found = (output - wanted[rows]) / len(rows), []
    % if task.sample_weight
    error *= sample_weight[rows, None]
    % endif
    for weights, layer_input, slope in reversed(list(zip(net[1::2], inputs, slopes))):
        found = [layer_input.T @ error, error.sum(axis=0), *found]
        error = error @ weights.T * slope
    return [error.sum(axis=0), *found]
% if decisions.optimiser == "muon"

def orthogonal(step):
    """Orthogonalise an update, as the Muon optimiser does."""
    step = step / (np.linalg.norm(step) + 1e-12)
    for _ in range(3):
        square = step.T @ step
        step = 3.4445 * step + step @ (2.0315 * square @ square - 4.775 * square)
    return step
% endif

def train_network(fit, check):
    """Train with early stopping, and return the best running average of the weights."""
    net = [np.ones(X.shape[1])]
    for inward in [X.shape[1]{{ (", hidden_units" * (decisions.layers - 1)) | code }}]:
        net += [random.normal(0, inward**-0.5, (inward, hidden_units)), np.zeros(hidden_units)]
    % set mean = "np.average(wanted, 0, sample_weight)" if task.sample_weight else "wanted.mean(axis=0)"
    % set start = mean if profile.regression else "np.log(" ~ mean ~ ")"
    net += [np.zeros((hidden_units, wanted.shape[1])), {{ start | code }}]
    net = [part.astype(np.float32) for part in net]
    means, squares, average = ([0 * part for part in net] for _ in range(3))
    best, best_loss, best_epoch, steps = net, np.inf, 0, 0
    for epoch in range(epochs):
        rate = learning_rate * (1 - epoch / epochs)
        for rows in np.array_split(random.permutation(fit), len(fit) // batch_size + 1):
            steps += 1
            for i, gradient in enumerate(gradients(net, rows)):
                means[i] += 0.1 * (gradient - means[i])
                net[i] *= 1 - rate * weight_decay * (i == 0 or gradient.ndim == 2)
                % if decisions.optimiser == "muon"
                if gradient.ndim == 2 and i < len(net) - 2:
                    net[i] -= 4 * rate * orthogonal(0.9 * means[i] + 0.1 * gradient)
                    continue
                % endif
                squares[i] += max(0.03, 1 / steps) * (gradient**2 + 1e-16 - squares[i])
                net[i] -= rate * (8 if i == 0 else 1) * means[i] / np.sqrt(squares[i])
        average = [old + (new - old) * 3 / (epoch + 3) for old, new in zip(average, net)]
        % if profile.regression
        losses = (forward(average, X[check])[0] - wanted[check])[:, 0] ** 2
        % else
        losses = -np.log((forward(average, X[check])[0] * wanted[check]).sum(axis=1) + 1e-6)
        % endif
        loss = {{ ("losses @ sample_weight[check]" if task.sample_weight else "losses.mean()") | code }}
        if loss < best_loss:
            best, best_loss, best_epoch = average, loss, epoch
        elif epoch > best_epoch + max(3, epochs // 8):
            break
    return best

splits = list(KFold(min(n, {{ 8 if rows < 20000 else 20 }}), shuffle=True).split(X))[:{{ networks }}]
nets = [train_network(fit, check) for fit, check in splits]
% if tuned
for net, (_, check) in zip(nets, splits):
    held_out[check] = forward(net, X[check])[0]
% endif
chunks = np.array_split(X_test, len(X_test) // 5000 + 1)
outputs = [np.mean([forward(net, chunk)[0] for net in nets], axis=0) for chunk in chunks]
return np.vstack(outputs){{ ("[:, 0]" if profile.regression else "") | code }}{{ and_held_out }}
'''
